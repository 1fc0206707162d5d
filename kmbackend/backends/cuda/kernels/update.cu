// The update step, with the reference's arithmetic, and all the bookkeeping between two iterations. Both kernels have a
// block for each center, and leave alone the runs that are not live. Without `run_of` there is one run, which is live.

// Measures each center's step to its `fresh` place: its square, and its length. With `sums`, that place is first set to
// the cluster's mean; a cluster with no weight, or under cosine no direction, keeps its center.
// `has_empty` is optional, and is set for each run that has a cluster with no weight.
KERNEL(256, 4) step_centers(const double* centers, int d, int metric, const int* run_of, const bool* live,
                            const double* sums, const double* cluster_weights, int limbs, double* fresh, double* steps,
                            bool* has_empty) {
  const int64 cluster = blockIdx.x;
  if (run_of && !live[run_of[cluster]]) return;
  const double* from = centers + cluster * d;
  double* to = fresh + cluster * d;
  const double weight = cluster_weights ? limb_sum(cluster_weights + cluster * limbs, limbs, 1) : 0.0;
  if (has_empty && weight <= 0 && threadIdx.x == 0) has_empty[run_of[cluster]] = true;
  if (sums) {
    const double* own = sums + cluster * limbs * d;
    double factor = 0;
    if (metric == COSINE) {
      factor = inverse_length(block_sum([&](int j) {
        return difference_cost(EUCLIDEAN, limb_sum(own + j, limbs, d));
      }, d));
    }
    for (int j = threadIdx.x; j < d; j += 256) {
      double value = from[j];
      if (metric == COSINE) {
        if (factor != 0) value = limb_sum(own + j, limbs, d) * factor;
      } else if (weight > 0) {
        value = own[j] / weight;
#pragma unroll 1
        for (int limb = 1; limb < limbs; limb++) value += own[(int64)limb * d + j] / weight;
      }
      to[j] = value;
    }
    __syncthreads();
  }
  const double square = block_sum([&](int j) { return difference_cost(EUCLIDEAN, to[j] - from[j]); }, d);
  const double length = metric == MANHATTAN ? block_sum([&](int j) { return fabs(to[j] - from[j]); }, d) : sqrt(square);
  if (threadIdx.x == 0) {
    steps[2 * cluster] = square;
    steps[2 * cluster + 1] = length;
  }
}

// Takes those steps and adds them to the centers' `paths`, unless the run `has_empty`. Each run's `shifts` gets the sum
// of its squared steps, or `idle_shift` if it took none.
KERNEL(256, 4) place_centers(double* centers, int d, const int* offsets, const int* run_of, const bool* live,
                             const double* fresh, const double* steps, const bool* has_empty, double* paths,
                             double idle_shift, double* shifts) {
  const int64 cluster = blockIdx.x;
  const int run = run_of ? run_of[cluster] : 0;
  const bool going = !run_of || (live[run] && !(has_empty && has_empty[run]));
  if (cluster == (run_of ? offsets[run] : 0) && threadIdx.x < 32) {
    const int k = run_of ? offsets[run + 1] - offsets[run] : gridDim.x;
    const double sum = going ? warp_sum([&](int j) { return steps[2 * (cluster + j)]; }, k) : idle_shift;
    if (threadIdx.x == 0) shifts[run] = sum;
  }
  if (!going) return;
  for (int j = threadIdx.x; j < d; j += 256) centers[cluster * d + j] = fresh[cluster * d + j];
  const double length = steps[2 * cluster + 1];
  if (threadIdx.x == 0 && length > 0) paths[cluster] = (paths[cluster] + length) * ROUND_UP;
}
