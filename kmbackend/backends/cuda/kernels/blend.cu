// The search's batches and its update step, with the arithmetic of backends/blending.py.

// ids[batch][group] is the row that a batch takes from each group of `stride` rows.
KERNEL(256, 1) batch_rows(int stride, const int* offsets, int period, int64 groups, int* ids) {
  for (int64 at = thread_index(); at < stride * groups; at += thread_count()) {
    const int64 group = at % groups;
    ids[at] = (int)(group * stride + (offsets[group % period] + at / groups) % stride);
  }
}

// Moves values, whose weight with the batch's is `size`, towards the batch's sum(j). By a block.
template <class Sum>
INLINE void advance(double* values, int d, double size, Sum sum, double weight, double boost) {
  const double rate = weight > 0 ? boost / size : 0.0;
  for (int j = threadIdx.x; j < d; j += 256) values[j] += (sum(j) - weight * values[j]) * rate;
  __syncthreads();
}

// Returns the average's new size. By a block.
template <class Sum>
INLINE double average(double* values, int d, double size, Sum sum, double weight, double boost, bool cosine) {
  advance(values, d, size + weight, sum, weight, boost);
  if (!cosine) return size + weight;
  double length = sqrt(block_sum([&](int j) { return values[j] * values[j]; }, d));
  if (!(weight > 0 && length > 0)) length = 1;
  for (int j = threadIdx.x; j < d; j += 256) values[j] *= 1.0 / length;
  return (size + weight) * length;
}

// A block for each center. `axes` and `means` are optional. With axes, the totals have each cluster's rows behind its
// center, and then those ahead.
KERNEL(256, 4) blend_centers(const double* sums, const double* cluster_weights, int limbs, int d, bool cosine,
                             double decay, double floor, double span, double boost, double* sizes, double* spans,
                             double* axes, double* means, double* mean_sizes, double* centers) {
  const int64 cluster = blockIdx.x;
  const int64 other = cluster + gridDim.x;
  double* center = centers + cluster * d;
  const double kept = larger(decay, floor / (sizes[cluster] > floor ? sizes[cluster] : floor));
  double size = sizes[cluster] * kept;
  double mean_size = means ? mean_sizes[cluster] : 0.0;
  const auto side = [&](int64 which, int j) { return limb_sum(sums + which * limbs * d + j, limbs, d); };
  const auto sum = [&](int j) { return axes ? side(cluster, j) + side(other, j) : side(cluster, j); };
  const double behind = limb_sum(cluster_weights + cluster * limbs, limbs, 1);
  const double ahead = axes ? limb_sum(cluster_weights + other * limbs, limbs, 1) : 0.0;
  const double weight = cosine ? sqrt(block_sum([&](int j) { return sum(j) * sum(j); }, d)) : behind + ahead;
  if (axes) {
    const auto contrast = [&](int j) { return side(other, j) - side(cluster, j); };
    const double along = cosine ? block_sum([&](int j) { return contrast(j) * center[j]; }, d) : ahead - behind;
    advance(axes + cluster * d, d, size + weight, [&](int j) { return contrast(j) - along * center[j]; }, weight, 1.0);
  }
  size = average(center, d, size, sum, weight, boost, cosine);
  if (means) mean_size = average(means + cluster * d, d, mean_size, sum, weight, 1.0, cosine);
  if (threadIdx.x != 0) return;
  sizes[cluster] = size;
  spans[cluster] = spans[cluster] * kept + span;
  if (means) mean_sizes[cluster] = mean_size;
}
