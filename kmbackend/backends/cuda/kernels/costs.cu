// Exact costs: the same bytes as the reference. A team of lanes works on each pair of a row and a center.

#define TEAM (SPARSE ? 1 : 8)
#define TEAMS (32 / TEAM)

static_assert(COST_ROWS == 256, "a block has eight lanes for each of the shortest strips");

// Centers, and for sparse rows each center's cost from the origin.
#define CENTERS const double* centers, const double* origins

// Centers that are worked out as they are read: each of `size` coordinates less its axis, and then each plus its axis.
struct Ends {
  const double *centers, *axes;
  int64 size;

  INLINE double operator[](int64 at) const {
    return at < size ? centers[at] - axes[at] : centers[at - size] + axes[at - size];
  }
};

// With `mutual`, the centers are other sparse rows, and the formula is that of `between`.
template <int METRIC, class Centers>
INLINE double metric_cost(const Rows& rows, int64 row, Centers centers, const double* origins, int which, bool mutual) {
  const int64 center = (int64)which * rows.d;
  const int64 begin = rows.begin(row);
  const double factor = rows.factor(row);
#if SPARSE
  const int count = rows.length(row);
  double sum = 0;
  double own = 0;
#pragma unroll 4
  for (int entry = 0; entry < count; entry++) {
    const double x = rows.stored(begin + entry) * factor;
    const double c = centers[center + rows.indices[begin + entry]];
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
      const int64 other = (int64)__shfl_sync(ALL, which, owner) * rows.d;
      const int64 redone = __shfl_sync(ALL, row, owner);
      const int64 end = rows.indptr[redone + 1];
      int64 at = rows.indptr[redone];
      const double whole = warp_sum([&](int j) {
        while (at < end && rows.indices[at] < j) at++;
        const double x = at < end && rows.indices[at] == j ? rows.stored(at) * rows.factor(redone) : 0.0;
        return difference_cost(METRIC, x - centers[other + j]);
      }, rows.d);
      if (lane_index() == owner) sum = whole;
    }
  }
#else
  const double sum = team_sum([&](int j) {
    const double x = rows.stored(begin + j) * factor;
    const double c = centers[center + j];
    return METRIC == COSINE ? x * c : difference_cost(METRIC, x - c);
  }, rows.d);
#endif
  return METRIC != COSINE ? sum : sum > 1.0 ? 0.0 : 1.0 - sum;
}

// The whole warp must call it.
template <class Centers>
INLINE double cost(const Rows& rows, int64 row, Centers centers, const double* origins, int which,
                   bool mutual = false) {
  if (rows.metric == EUCLIDEAN) return metric_cost<EUCLIDEAN>(rows, row, centers, origins, which, mutual);
  if (rows.metric == MANHATTAN) return metric_cost<MANHATTAN>(rows, row, centers, origins, which, mutual);
  return metric_cost<COSINE>(rows, row, centers, origins, which, mutual);
}

// A block for each center; with `axes`, for each of their Ends.
KERNEL(256, 1) origin_costs(const double* centers, const double* axes, int d, int metric, double* origins) {
  const int64 center = (int64)blockIdx.x * d;
  const Ends ends = {centers, axes, (int64)gridDim.x / 2 * d};
  const double sum = block_sum([&](int j) {
    return difference_cost(metric, axes ? ends[center + j] : centers[center + j]);
  }, d);
  if (threadIdx.x == 0) origins[blockIdx.x] = sum;
}

// Each slot's label, plus `k` if its row is nearer to the end ahead of its center. `origins` are those of the Ends.
KERNEL(256, 2) side_labels(ROWS, CENTERS, const double* axes, int k, const int* ids, int64 count, const int* labels,
                           int* sides) {
  const Rows rows = THESE_ROWS;
  const Ends ends = {centers, axes, (int64)k * d};
  for (int64 first = thread_index() / 32 * TEAMS; first < count; first += thread_count() / TEAM) {
    const int64 wanted = first + lane_index() / TEAM;
    const int64 slot = lesser(wanted, count - 1);
    const int label = labels[slot];
    double behind = 0;
    double ahead = 0;
#pragma unroll 1
    for (int end = 0; end < 2; end++) {
      behind = ahead;
      ahead = cost(rows, ids[slot], ends, origins, (label < 0 ? 0 : label) + end * k);
    }
    if (wanted < count && threadIdx.x % TEAM == 0) sides[slot] = label >= 0 && ahead < behind ? label + k : label;
  }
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
  double sum = 0;
  for (int64 i = threadIdx.x; i < length; i += 256) sum += values[blockIdx.x * line_stride + i * stride];
  sum = threads_sum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}
