// The update step, with the reference's arithmetic. Runs that are not live are left alone.

// A block for each center. A cluster with no weight, or under cosine no direction, keeps its center.
KERNEL(256, 4) mean_centers(const double* sums, const double* cluster_weights, int limbs, int d, int metric,
                            const int* run_of, const bool* live, const double* centers, double* fresh) {
  const int64 cluster = blockIdx.x;
  if (!live[run_of[cluster]]) return;
  const double* own = sums + cluster * limbs * d;
  const double weight = limb_sum(cluster_weights + cluster * limbs, limbs, 1);
  double factor = 0;
  if (metric == COSINE) {
    factor = inverse_length(block_sum([&](int j) {
      return difference_cost(EUCLIDEAN, limb_sum(own + j, limbs, d));
    }, d));
  }
  for (int j = threadIdx.x; j < d; j += 256) {
    double value = centers[cluster * d + j];
    if (metric == COSINE) {
      if (factor != 0) value = limb_sum(own + j, limbs, d) * factor;
    } else if (weight > 0) {
      value = own[j] / weight;
#pragma unroll 1
      for (int limb = 1; limb < limbs; limb++) value += own[(int64)limb * d + j] / weight;
    }
    fresh[cluster * d + j] = value;
  }
}

// A block for each center: overwrites it, adds to its drift and notes its squared shift. `live` is optional.
KERNEL(256, 4) place_centers(const double* fresh, int d, int metric, const int* run_of, const bool* live,
                             double* centers, double* drift, double* squares) {
  const int64 cluster = blockIdx.x;
  if (live && !live[run_of[cluster]]) return;
  const double* from = fresh + cluster * d;
  double* to = centers + cluster * d;
  const double square = block_sum([&](int j) { return difference_cost(EUCLIDEAN, from[j] - to[j]); }, d);
  const double length = metric == MANHATTAN ? block_sum([&](int j) { return fabs(from[j] - to[j]); }, d) : sqrt(square);
  for (int j = threadIdx.x; j < d; j += 256) to[j] = from[j];
  if (threadIdx.x == 0) {
    squares[cluster] = square;
    if (length > 0) drift[cluster] = (drift[cluster] + length) * ROUND_UP;
  }
}

// A warp for each run.
KERNEL(32, 1) run_shifts(const int* offsets, const bool* live, const double* squares, double* shifts) {
  const int run = blockIdx.x;
  const int first = offsets[run];
  const double sum = team_sum([&](int j) { return squares[first + j]; }, live[run] ? offsets[run + 1] - first : 0);
  if (threadIdx.x == 0) shifts[run] = sum;
}

// A warp for each run.
KERNEL(32, 1) runs_with_empty(const int* offsets, const double* cluster_weights, int limbs, bool* has_empty) {
  bool empty = false;
  for (int j = offsets[blockIdx.x] + threadIdx.x; j < offsets[blockIdx.x + 1]; j += 32) {
    empty |= limb_sum(cluster_weights + (int64)j * limbs, limbs, 1) <= 0;
  }
  const unsigned votes = __ballot_sync(ALL, empty);
  if (threadIdx.x == 0) has_empty[blockIdx.x] = votes != 0;
}
