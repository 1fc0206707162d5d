// Exact costs: the same bytes as the reference. A team of lanes works on each pair of a row and a center.

#define TEAM (SPARSE ? 1 : 8)
#define TEAMS (32 / TEAM)

static_assert(COST_ROWS == 256, "a block has eight lanes for each of the shortest strips");

// Centers, and for sparse rows each center's cost from the origin.
#define CENTERS const double* centers, const double* origins

INLINE double difference_cost(int metric, double difference) {
  return metric == MANHATTAN ? fabs(difference) : difference * difference;
}

// With `mutual`, the centers are other sparse rows, and the formula is that of `between`.
template <int METRIC>
INLINE double metric_cost(const Rows& rows, int64 row, CENTERS, int which, bool mutual) {
  const double* center = centers + (int64)which * rows.d;
  const int64 begin = rows.begin(row);
  const double factor = rows.factor(row);
#if SPARSE
  const int count = rows.length(row);
  double sum = 0;
  double own = 0;
#pragma unroll 4
  for (int entry = 0; entry < count; entry++) {
    const double x = rows.stored(begin + entry) * factor;
    const double c = center[rows.indices[begin + entry]];
    if (METRIC == MANHATTAN) sum += (mutual ? fabs(x - c) - fabs(x) : fabs(x - c)) - fabs(c);
    else sum += METRIC == COSINE || mutual ? x * c : x * (x - 2.0 * c);
    own += difference_cost(METRIC, x);
  }
  if (METRIC != COSINE) {
    const double apart = mutual ? origins[which] + own : origins[which];
    sum = apart + (mutual && METRIC == EUCLIDEAN ? -2.0 * sum : sum);
    // Where too many digits cancelled, the warp compares the pair column by column.
    for (unsigned lost = __ballot_sync(ALL, sum < CANCELLED * apart); lost; lost &= lost - 1) {
      const int owner = __ffs(lost) - 1;
      const double* other = centers + (int64)__shfl_sync(ALL, which, owner) * rows.d;
      const int64 redone = __shfl_sync(ALL, row, owner);
      const int64 end = rows.indptr[redone + 1];
      int64 at = rows.indptr[redone];
      const double whole = warp_sum([&](int j) {
        while (at < end && rows.indices[at] < j) at++;
        const double x = at < end && rows.indices[at] == j ? rows.stored(at) * rows.factor(redone) : 0.0;
        return difference_cost(METRIC, x - other[j]);
      }, rows.d);
      if (lane_index() == owner) sum = whole;
    }
  }
#else
  const double sum = team_sum([&](int j) {
    const double x = rows.stored(begin + j) * factor;
    return METRIC == COSINE ? x * center[j] : difference_cost(METRIC, x - center[j]);
  }, rows.d);
#endif
  return METRIC != COSINE ? sum : sum > 1.0 ? 0.0 : 1.0 - sum;
}

// The whole warp must call it.
INLINE double cost(const Rows& rows, int64 row, CENTERS, int which, bool mutual = false) {
  if (rows.metric == EUCLIDEAN) return metric_cost<EUCLIDEAN>(rows, row, centers, origins, which, mutual);
  if (rows.metric == MANHATTAN) return metric_cost<MANHATTAN>(rows, row, centers, origins, which, mutual);
  return metric_cost<COSINE>(rows, row, centers, origins, which, mutual);
}

// A block for each center.
KERNEL(256, 1) origin_costs(const double* centers, int d, int metric, double* origins) {
  const double* center = centers + (int64)blockIdx.x * d;
  const double sum = block_sum([&](int j) { return difference_cost(metric, center[j]); }, d);
  if (threadIdx.x == 0) origins[blockIdx.x] = sum;
}

// For each of `count` rows (those in `ids`, if given), `runs` costs: at the centers that labels[run][row] names, or
// without labels at every center. Each goes to out[run * run_stride + row * row_stride].
// With a `strip`, the costs are multiplied by any `weights` and summed over strips of so many, which count as the rows.
KERNEL(256, 4) pair_costs(ROWS, CENTERS, bool mutual, const int* ids, int64 count, const int* labels, int runs,
                          int strip, const double* weights, int64 run_stride, int64 row_stride, double* out) {
  __shared__ double terms[COST_ROWS];
  const Rows rows = THESE_ROWS;
  const int64 chunks = (count + COST_ROWS - 1) / COST_ROWS;
  // A block keeps to one run for many rows, so that the run's centers stay in its cache.
  for (int64 block = blockIdx.x; block < chunks * runs; block += gridDim.x) {
    const Task task(block, chunks, runs);
    const int64 end = lesser((task.chunk + 1) * COST_ROWS, count);
    for (int64 first = task.chunk * COST_ROWS + threadIdx.x / 32 * TEAMS; first < end; first += 8 * TEAMS) {
      const int64 wanted = first + lane_index() / TEAM;
      const int64 slot = lesser(wanted, count - 1);
      const int label = labels ? labels[task.run * count + slot] : task.run;
      const double any = cost(rows, ids ? ids[slot] : slot, centers, origins, label < 0 ? 0 : label, mutual);
      const double found = label < 0 ? 0.0 : any;
      if (wanted >= count || threadIdx.x % TEAM) continue;
      if (strip) terms[slot % COST_ROWS] = weights ? found * weights[slot] : found;
      else out[task.run * run_stride + slot * row_stride] = found;
    }
    if (!strip) continue;
    __syncthreads();
    const int64 first = task.chunk * COST_ROWS + threadIdx.x / 8 * strip;
    const double sum = team_sum([&](int j) { return first + j < end ? terms[(first + j) % COST_ROWS] : 0.0; }, strip);
    if (first < end && threadIdx.x % 8 == 0) out[task.run * run_stride + first / strip * row_stride] = sum;
    __syncthreads();
  }
}

// Values are dealt into stripes, and a thread adds up each stripe, so that the order of addition is always the same.
// sums[label][stripe] starts as zeros.
KERNEL(256, 1) sum_by_label(const int* labels, const double* values, int64 count, int64 stripes, double* sums) {
  for (int64 stripe = thread_index(); stripe < stripes; stripe += thread_count()) {
    for (int64 at = stripe; at < count; at += stripes) sums[labels[at] * stripes + stripe] += values[at];
  }
}

// A block for each line, whose terms are values[line * line_stride + i * stride]. The order of addition is fixed.
KERNEL(256, 1) add_lines(const double* values, int64 length, int64 line_stride, int64 stride, double* sums) {
  __shared__ double by_warp[8];
  double sum = 0;
  for (int64 i = threadIdx.x; i < length; i += 256) sum += values[blockIdx.x * line_stride + i * stride];
  sum = lanes_sum<32>(sum);
  if (lane_index() == 0) by_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  sum = lanes_sum<8>(by_warp[threadIdx.x % 8]);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
