// Greedy k-means++, as in engine/seeding/seeder.py.

#define MOST_TRIES 32

// Draws a row for each of `tries` uniform numbers, by its `chances`; or `fallback` if they are all zero. By a block,
// each of whose threads adds up a stretch of rows.
INLINE void draw_rows(const double* chances, int64 n, const double* uniform, int tries, int fallback, int* drawn) {
  __shared__ double ends[256];
  const int64 length = (n + 255) / 256;
  const int64 first = lesser(threadIdx.x * length, n);
  const int64 last = lesser(first + length, n);
  double own = 0;
  for (int64 row = first; row < last; row++) own += chances[row];
  ends[threadIdx.x] = own;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int thread = 1; thread < 256; thread++) ends[thread] += ends[thread - 1];
  }
  __syncthreads();
  const double before = threadIdx.x ? ends[threadIdx.x - 1] : 0.0;
  for (int trial = 0; trial < tries; trial++) {
    const double mark = uniform[trial] * ends[255];
    if (threadIdx.x == 0 && !(mark < ends[255])) drawn[trial] = fallback;
    if (!(before <= mark && mark < ends[threadIdx.x])) continue;
    int64 row = first;
    for (double passed = chances[row]; row + 1 < last && !(mark < before + passed);) passed += chances[++row];
    drawn[trial] = (int)row;
  }
}

// A block for each run. Unless this is step 0, it keeps the best of the `tried` `candidates`, whose `costs` at every
// row are given, as the run's center `step` - 1, and lowers each row's weighted cost in `closest`. It then draws
// `tries` candidates for this step. `uniform` has `most_tries` numbers for each run and step. `borrowed` is optional.
KERNEL(256, 1) seed_step(int64 n, const double* weights, const double* borrowed, double tie, int step, int steps,
                         const int* candidates, int tried, const double* costs, const double* uniform, int most_tries,
                         int tries, int* chosen, int* drawn, double* closest) {
  __shared__ double left[MOST_TRIES];
  const int64 run = blockIdx.x;
  double* own = closest + run * n;
  const auto capped = [&](int trial, int64 row) {
    const double cost = costs[(run * tried + trial) * n + row] * weights[row];
    return step == 1 || cost < own[row] ? cost : own[row];
  };
  int best = 0;
  if (step > 1) {
    for (int trial = 0; trial < tried; trial++) {
      double sum = 0;
      for (int64 row = threadIdx.x; row < n; row += 256) sum += capped(trial, row);
      sum = threads_sum(sum);
      const int row = candidates[run * tried + trial];
      if (threadIdx.x == 0) left[trial] = borrowed ? sum + own[row] * borrowed[row] : sum;
    }
    __syncthreads();
    double least = left[0];
    for (int trial = 1; trial < tried; trial++) least = fmin(least, left[trial]);
    while (best + 1 < tried && !(left[best] <= least * (1 + tie))) best++;
  }
  if (step > 0) {
    for (int64 row = threadIdx.x; row < n; row += 256) own[row] = capped(best, row);
    if (threadIdx.x == 0) chosen[run * steps + step - 1] = candidates[run * tried + best];
    __syncthreads();
  }
  if (step == steps) return;
  const int fallback = step ? chosen[run * steps] : 0;
  draw_rows(step ? own : weights, n, uniform + (run * steps + step) * most_tries, tries, fallback, drawn + run * tries);
}
