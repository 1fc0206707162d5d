// Moving rows between clusters' sums. Limbs add exactly, so the order of the atomic additions does not matter.

#define BUCKETS 256  // one for each thread of the block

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
    int total = 0;
    int before = 0;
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

  INLINE void put(int at, int row, int cluster) {
    rows[at] = row;
    clusters[at] = cluster;
  }
  INLINE int cluster(int at) const { return clusters[at] < 0 ? ~clusters[at] : clusters[at]; }
  INLINE double sign(int at) const { return clusters[at] < 0 ? -1.0 : 1.0; }

  // A warp's even share of the moves, one stretch of the same cluster at a time: work(cluster, begin, end).
  template <class Work>
  INLINE void share(int total, Work work) const {
    const int warp = threadIdx.x / 32;
    const int last = total * (warp + 1) / 8;
    for (int begin = total * warp / 8, end; begin < last; begin = end) {
      for (end = begin + 1; end < last && cluster(end) == cluster(begin);) end++;
      work(cluster(begin), begin, end);
    }
  }
};

// Adds sign * term to a sum whose limbs lie `stride` apart.
INLINE void send(double term, double sign, const double* constants, int limbs, double* sum, int64 stride) {
#pragma unroll 1
  for (int limb = 0; limb < limbs && term != 0; limb++) {
    atomicAdd(sum + limb * stride, sign * take_limb(term, constants[limb]));
  }
}

// Adds a stretch of moves to a cluster's weight, by a warp.
INLINE void add_weight(const Moves& moves, int begin, int end, const double* weights, const double* constants,
                       int limbs, double* cluster_weights) {
  for (int first = begin; first < end; first += 32) {
    const int move = first + lane_index();
    const double sign = move < end ? moves.sign(move) : 0.0;
    double rest = move >= end ? 0.0 : weights ? weights[moves.rows[move]] : 1.0;
    for (int limb = 0; limb < limbs && __ballot_sync(ALL, rest != 0); limb++) {
      const double sum = lanes_sum<32>(sign * take_limb(rest, constants[limb]));
      if (lane_index() == 0) atomicAdd(cluster_weights + limb, sum);
    }
  }
}

// Adds a stretch of dense rows to HELD limbs of a cluster's sums, after passing over `skipped` coarser limbs. Each lane
// keeps four columns in registers, so the stretch costs one atomic addition a column, however long it is.
template <int HELD, bool SKIPS>
INLINE void add_rows(const Rows& rows, const Moves& moves, int begin, int end, const double* weights,
                     const double* constants, int skipped, double* sums) {
  double held[HELD];
#pragma unroll
  for (int limb = 0; limb < HELD; limb++) held[limb] = constants[skipped + limb];
  for (int first = lane_index(); first < rows.d; first += 128) {
    double partial[4][HELD] = {};
#pragma unroll 2
    for (int move = begin; move < end; move++) {
      const int row = moves.rows[move];
      const double factor = rows.factor(row);
      const double w = weights ? weights[row] : 1.0;
      const double sign = moves.sign(move);
      const STORED* from = rows.values + (int64)row * rows.d + first;
      T x[4];
#pragma unroll
      for (int i = 0; i < 4; i++) x[i] = first + 32 * i < rows.d ? decoded(__ldg(from + 32 * i)) : (T)0;
#pragma unroll
      for (int i = 0; i < 4; i++) {
        double term = widen(x[i]) * factor * w;
#pragma unroll 1
        for (int limb = 0; SKIPS && limb < skipped; limb++) take_limb(term, constants[limb]);
#pragma unroll
        for (int limb = 0; limb < HELD; limb++) {
          partial[i][limb] = fma(sign, take_limb(term, held[limb]), partial[i][limb]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
#pragma unroll
      for (int limb = 0; limb < HELD; limb++) {
        const int64 at = (int64)(skipped + limb) * rows.d + first + 32 * i;
        if (partial[i][limb] != 0) atomicAdd(sums + at, partial[i][limb]);
      }
    }
  }
}

// A thread's four slots of a task: their rows, and the clusters that they go to and come from (-1: none).
INLINE int sort_chunk(Moves& moves, const Slots& slots, const int* ids, const int* to, const int* from, int* record) {
  int row[4], joins[4], leaves[4];
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int entry = 256 * i + threadIdx.x;
    row[i] = 0;
    joins[i] = leaves[i] = -1;
    if (entry >= slots.count) continue;
    const int slot = slots[entry];
    row[i] = ids ? ids[slot] : slot;
    joins[i] = to[slot];
    leaves[i] = from ? from[slot] : -1;
    if (record && joins[i] != leaves[i]) record[slot] = joins[i];
  }
  return moves.sort(row, joins, leaves);
}

// Adds rows to the clusters to[run][slot], and takes them from those in `from`, if given; with `record`, it then
// copies `to` into that. Without `counts` there is one run. Without `sums`, only weights are kept.
// `constants` has the constants for values, then those for weights.
KERNEL(256, 3) move_rows(ROWS, PASS, const int* ids, const int* to, const int* from, int* record, const double* weights,
                         const double* constants, int limbs, double* sums, double* cluster_weights) {
  __shared__ Moves moves;
  const Rows rows = THESE_ROWS;
  const Pass pass = THIS_PASS;
  const int runs = counts ? counts[LIVE_RUNS] : 1;
  const int64 chunks = parts_of(count, CHUNK);
  for (int64 block = blockIdx.x; block < chunks * runs; block += gridDim.x) {
    const Task task(block, chunks, runs);
    const int run = counts ? live_runs[task.run] : 0;
    const Slots slots = pass.part(run, task.chunk, chunks, CHUNK);
    if (!slots.count) continue;
    const int64 at = run * count;
    const int total = sort_chunk(moves, slots, ids, to + at, from ? from + at : from, record ? record + at : record);
    moves.share(total, [&](int cluster, int begin, int end) {
      add_weight(moves, begin, end, weights, constants + limbs, limbs, cluster_weights + (int64)cluster * limbs);
      if (!sums) return;
      double* own = sums + (int64)cluster * limbs * d;
#if SPARSE
      for (int move = begin; move < end; move++) {
        const int row = moves.rows[move];
        const double factor = rows.factor(row);
        const double w = weights ? weights[row] : 1.0;
        for (int64 entry = indptr[row] + lane_index(); entry < indptr[row + 1]; entry += 32) {
          send(rows.stored(entry) * factor * w, moves.sign(move), constants, limbs, own + indices[entry], d);
        }
      }
#else
      if (limbs == 1) add_rows<1, false>(rows, moves, begin, end, weights, constants, 0, own);
      else if (limbs == 2) add_rows<2, false>(rows, moves, begin, end, weights, constants, 0, own);
      else add_rows<3, false>(rows, moves, begin, end, weights, constants, 0, own);
#pragma unroll 1
      for (int limb = 3; limb < limbs; limb++) add_rows<1, true>(rows, moves, begin, end, weights, constants, limb, own);
#endif
    });
  }
}
