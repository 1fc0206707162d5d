// Moving rows between clusters' sums. Limbs add exactly, so the order of the atomic additions does not matter.

#define BUCKETS 256  // one for each thread of the block
#define HELD 3       // limbs kept in registers; finer ones are rare, and go straight to memory

static_assert(CHUNK == 4 * 256, "each thread takes four slots of a task");

// The rows of a chunk that join or leave a cluster, sorted so that a cluster's rows are mostly together.
struct Moves {
  int rows[2 * CHUNK];
  int clusters[2 * CHUNK];  // j to join cluster j, ~j to leave it
  int counts[BUCKETS], starts[BUCKETS];

  // A counting sort by the whole block, of each thread's four rows. Returns the number of moves.
  INLINE int sort(const int (&row)[4], const int (&to)[4], const int (&from)[4]) {
    bool any = false;
#pragma unroll
    for (int i = 0; i < 4; i++) any |= to[i] != from[i];
    counts[threadIdx.x] = 0;
    if (!__syncthreads_or(any)) return 0;
    int joining[4], leaving[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      joining[i] = to[i] != from[i] && to[i] >= 0 ? atomicAdd(counts + to[i] % BUCKETS, 1) : -1;
      leaving[i] = to[i] != from[i] && from[i] >= 0 ? atomicAdd(counts + from[i] % BUCKETS, 1) : -1;
    }
    __syncthreads();
    const int own = counts[threadIdx.x];
    int through = own;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
      const int below = __shfl_up_sync(ALL, through, step);
      if (lane_index() >= step) through += below;
    }
    if (lane_index() == 31) counts[threadIdx.x] = through;
    __syncthreads();
    int total = 0, before = 0;
#pragma unroll
    for (int last = 31; last < BUCKETS; last += 32) {
      total += counts[last];
      if (last < (int)threadIdx.x) before = total;
    }
    starts[threadIdx.x] = before + through - own;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if (joining[i] >= 0) put(starts[to[i] % BUCKETS] + joining[i], row[i], to[i]);
      if (leaving[i] >= 0) put(starts[from[i] % BUCKETS] + leaving[i], row[i], ~from[i]);
    }
    __syncthreads();
    return total;
  }

  INLINE void put(int at, int row, int cluster) { rows[at] = row, clusters[at] = cluster; }
  INLINE int cluster(int at) const { return clusters[at] < 0 ? ~clusters[at] : clusters[at]; }
  INLINE double sign(int at) const { return clusters[at] < 0 ? -1.0 : 1.0; }

  // A warp's even share of the moves, one stretch of the same cluster at a time: work(cluster, begin, end).
  template <class Work>
  INLINE void share(int total, Work work) const {
    const int warp = threadIdx.x / 32, last = total * (warp + 1) / 8;
    for (int begin = total * warp / 8, end; begin < last; begin = end) {
      for (end = begin + 1; end < last && cluster(end) == cluster(begin);) end++;
      work(cluster(begin), begin, end);
    }
  }
};

// A grid's constants.
struct Limbs {
  const double* constants;
  int count;
  double held[HELD];

  INLINE Limbs(const double* constants, int count) : constants(constants), count(count) {
#pragma unroll
    for (int limb = 0; limb < HELD; limb++) held[limb] = limb < count ? constants[limb] : 0.0;
  }

  // Adds sign * term to a sum whose limbs lie `stride` apart, from limb `first` on.
  INLINE void send(double term, double sign, double* sum, int64 stride, int first = 0) const {
    for (int limb = first; limb < count && term != 0; limb++) {
      atomicAdd(sum + limb * stride, sign * take_limb(term, constants[limb]));
    }
  }

  // The same, but the coarse limbs wait in `partial` until it is flushed.
  INLINE void add(double term, double sign, double (&partial)[HELD], double* sum, int64 stride) const {
#pragma unroll
    for (int limb = 0; limb < HELD; limb++) {
      if (limb < count) partial[limb] = fma(sign, take_limb(term, held[limb]), partial[limb]);
    }
    if (count > HELD) send(term, sign, sum, stride, HELD);
  }

  INLINE void flush(const double (&partial)[HELD], double* sum, int64 stride) const {
#pragma unroll
    for (int limb = 0; limb < HELD; limb++) {
      if (partial[limb] != 0) atomicAdd(sum + limb * stride, partial[limb]);
    }
  }
};

// A thread's four slots of a task: their rows, and the clusters that they go to and come from (-1: none).
INLINE int sort_chunk(Moves& moves, int64 chunk, int64 listed, const int* active, const int* ids, const int* to,
                      const int* from, int* record) {
  int row[4], joins[4], leaves[4];
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int64 entry = chunk * CHUNK + 256 * i + threadIdx.x;
    row[i] = 0, joins[i] = leaves[i] = -1;
    if (entry >= listed) continue;
    const int slot = active ? active[entry] : (int)entry;
    row[i] = ids ? ids[slot] : slot, joins[i] = to[slot], leaves[i] = from ? from[slot] : -1;
    if (record && joins[i] != leaves[i]) record[slot] = joins[i];
  }
  return moves.sort(row, joins, leaves);
}

// Adds rows to the clusters to[run][slot], and takes them from those in `from`, if given; with `record`, it then
// copies `to` into that. Without `counts` there is one run. Without `sums`, only masses are kept.
// `grid` has the constants for values, then those for weights.
KERNEL(256, 2) move_rows(ROWS, const int* live_runs, const int* counts, const int* active, int64 count, const int* ids,
                         const int* to, const int* from, int* record, const double* weights, const double* grid,
                         int limbs, double* sums, double* mass) {
  __shared__ Moves moves;
  const Rows rows = THESE_ROWS;
  const Limbs value_limbs(grid, limbs), weight_limbs(grid + limbs, limbs);
  const int runs = counts ? counts[LIVE_RUNS] : 1, lane = lane_index();
  const int64 listed = active ? counts[ACTIVE_ROWS] : count, chunks = (listed + CHUNK - 1) / CHUNK;
  for (int64 block = blockIdx.x; block < chunks * runs; block += gridDim.x) {
    const Task task(block, chunks, runs);
    const int64 at = (counts ? live_runs[task.run] : 0) * count;
    const int total = sort_chunk(moves, task.chunk, listed, active, ids, to + at, from ? from + at : from,
                                 record ? record + at : record);
    moves.share(total, [&](int cluster, int begin, int end) {
      double* own_mass = mass + (int64)cluster * limbs;
      double weight[HELD] = {};
      for (int move = begin + lane; move < end; move += 32) {
        weight_limbs.add(weights ? weights[moves.rows[move]] : 1.0, moves.sign(move), weight, own_mass, 1);
      }
#pragma unroll
      for (int limb = 0; limb < HELD; limb++) {
        if (limb < limbs && end - begin > 1) weight[limb] = lanes_sum<32>(weight[limb]);
      }
      if (lane == 0) weight_limbs.flush(weight, own_mass, 1);
      if (!sums) return;
      double* own = sums + (int64)cluster * limbs * d;
#if SPARSE
      for (int move = begin; move < end; move++) {
        const int row = moves.rows[move];
        const double factor = rows.factor(row), w = weights ? weights[row] : 1.0;
        for (int64 entry = indptr[row] + lane; entry < indptr[row + 1]; entry += 32) {
          value_limbs.send(rows.stored(entry) * factor * w, moves.sign(move), own + indices[entry], d);
        }
      }
#else
      for (int first = lane; first < d; first += 128) {
        double partial[4][HELD] = {};
#pragma unroll 2
        for (int move = begin; move < end; move++) {
          const int row = moves.rows[move];
          const double factor = rows.factor(row), w = weights ? weights[row] : 1.0, sign = moves.sign(move);
          double x[4];
#pragma unroll
          for (int i = 0; i < 4; i++) x[i] = first + 32 * i < d ? rows.stored((int64)row * d + first + 32 * i) : 0.0;
#pragma unroll
          for (int i = 0; i < 4; i++) value_limbs.add(x[i] * factor * w, sign, partial[i], own + first + 32 * i, d);
        }
#pragma unroll
        for (int i = 0; i < 4; i++) value_limbs.flush(partial[i], own + first + 32 * i, d);
      }
#endif
    });
  }
}
