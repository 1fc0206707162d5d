// Planning a pass (see lineup.cu): measure the centers, list the rows that each run must look at again, line up the
// runs, and pack their centers.

// The largest among a run's centers in this pass. They start as zeros, and plan_pass leaves them so.
struct RunPeaks {
  double center_error, size, step;

  // A center's *drift* is a length: its own path, plus its run's drift, which is the sum of the longest step of any
  // center of the run in each pass. A row's lead over its runner-up cannot shrink by more than that grows.
  INLINE double run_drift(double before, double frame_scale) const {
    return (before + step * frame_scale + 2 * center_error) * (1 + 0x1p-40);
  }
};

INLINE float center_drift(double path, double frame_scale, double run_drift) {
  return (float)(path * frame_scale + run_drift);
}

// A block for each center. It notes in `live` which runs take part: those that are `chosen`, or else those whose
// `shifts` exceed the least, or else all. It empties both lists of each run.
//
// A center's `size` is that of a row. Its `center_error` is the absolute error of any length to it: float32 flushing,
// underflow of the exact cost and, for cosine, that cost's rounding and how far the center is from unit length. A
// center that could overflow float32 has an infinite error, which leaves its run to exact arithmetic.
// Without `paths` there is only this pass, and a short center is made a unit one by a further coordinate, in which
// every row is zero; no drift would cover that coordinate. Its square goes in `lifts`.
KERNEL(256, 4) gauge_centers(const double* centers, int d, int metric, const T* shift, double frame_scale,
                             const int* offsets, const int* run_of, const bool* chosen, const double* shifts,
                             double least_shift, const double* paths, double* seen, bool* live, int* stale_rows,
                             int* doubtful_rows, float* sizes, float* lifts, double* run_peaks) {
  const int cluster = blockIdx.x;
  const int run = run_of[cluster];
  const bool takes_part = chosen ? chosen[run] : !shifts || shifts[run] > least_shift;
  if (cluster == offsets[run] && threadIdx.x == 0) {
    live[run] = takes_part;
    stale_rows[run] = doubtful_rows[run] = 0;
  }
  if (!takes_part) return;
  const double* center = centers + (int64)cluster * d;
  double size = block_sum([&](int j) {
    return difference_cost(metric, framed_center(center, shift, frame_scale, j));
  }, d);
  double center_error = 0x1p-44 + 0x1p-500 * frame_scale;
  double lifted = 0;
  if (metric == COSINE) {
    const double squares = block_sum([&](int j) { return center[j] * center[j]; }, d);
    lifted = !paths && squares < 1.0 ? 1.0 - squares : 0.0;
    size += lifted * frame_scale * frame_scale;
    center_error += frame_scale * sqrt(fabs(1.0 - squares) - lifted + (d + 64.0) * 0x1p-49 * (1.0 + squares));
  }
  if (threadIdx.x != 0) return;
  sizes[cluster] = (float)size;
  lifts[cluster] = (float)(lifted * frame_scale * frame_scale);
  RunPeaks& peaks = ((RunPeaks*)run_peaks)[run];
  raise_peak(&peaks.center_error, size < 0x1p120 ? center_error : INF);
  raise_peak(&peaks.size, size);
  if (!paths) return;
  raise_peak(&peaks.step, paths[cluster] - seen[cluster]);
  seen[cluster] = paths[cluster];
}

// Lists, for each live run, the rows whose lead may be used up (Hamerly's test). A block takes a chunk of one run.
KERNEL(256, 4) sift_rows(int runs, const bool* live, int64 count, const int* labels, const float* keys,
                         const double* paths, double frame_scale, const double* run_drifts, const double* run_peaks,
                         int* lists, int* lengths) {
  __shared__ int by_warp[8];
  __shared__ int start;
  const int warp = threadIdx.x / 32;
  const int64 chunks = parts_of(count, SIFT_CHUNK);
  for (int64 block = blockIdx.x; block < chunks * runs; block += gridDim.x) {
    const Task task(block, chunks, runs);
    if (!live[task.run]) continue;
    const double run_drift = ((const RunPeaks*)run_peaks)[task.run].run_drift(run_drifts[task.run], frame_scale);
    const int64 first = task.chunk * SIFT_CHUNK + warp * (SIFT_CHUNK / 8) + lane_index();
    bool stale[SIFT_CHUNK / 256];
#pragma unroll
    for (int i = 0; i < SIFT_CHUNK / 256; i++) {
      const int64 at = task.run * count + lesser(first + 32 * i, count - 1);
      const int label = labels[at];
      const float drift = center_drift(paths[label < 0 ? 0 : label], frame_scale, run_drift);
      stale[i] = !(keys[at] > (label < 0 ? 0.0f : drift)) && first + 32 * i < count;
    }
    int places[SIFT_CHUNK / 256];
    int listed = 0;
#pragma unroll
    for (int i = 0; i < SIFT_CHUNK / 256; i++) {
      const unsigned votes = __ballot_sync(ALL, stale[i]);
      places[i] = listed + __popc(votes & ((1u << lane_index()) - 1));
      listed += __popc(votes);
    }
    if (lane_index() == 0) by_warp[warp] = listed;
    __syncthreads();
    int before = 0;
    for (int other = 0; other < warp; other++) before += by_warp[other];
    if (threadIdx.x == 255) start = atomicAdd(lengths + task.run, before + listed);
    __syncthreads();
    int* list = lists + task.run * count + start + before;
#pragma unroll
    for (int i = 0; i < SIFT_CHUNK / 256; i++) {
      if (stale[i]) list[places[i]] = (int)(first + 32 * i);
    }
  }
}

// Some runs, their centers and their strips.
struct Tally {
  int runs, centers, strips;

  INLINE void add(int k) {
    runs += 1;
    centers += k;
    strips += (k + 7) / 8;
  }
  INLINE Tally over_warp() const {
    return {(int)lanes_sum<32>(runs), (int)lanes_sum<32>(centers), (int)lanes_sum<32>(strips)};
  }
};

// A block for each run, all of whose warps work out the same line. Reading a row costs as much as scoring it against
// `read_cost` centers. A run is shared if that costs less than reading its listed rows for it alone, and if all such
// runs together save the one reading of every row. With `paths`, the centers' `drifts` are brought up to date.
KERNEL(256, 1) plan_pass(const int* offsets, const bool* live, const int* lengths, int64 count, int read_cost,
                         const double* paths, double frame_scale, double* run_peaks, double* run_drifts, float* drifts,
                         float* run_plans, int* live_runs, int* lineup, int* counts) {
  const int run = blockIdx.x;
  const auto listed = [&](int other) { return !live[other] ? 0 : lengths ? lengths[other] : (int)count; };
  const auto saving = [&](int other) {
    const double padded = (offsets[other + 1] - offsets[other] + 7) / 8 * 8;
    return listed(other) * (padded + read_cost) - count * padded;
  };
  double saved = 0;
  for (int other = lane_index(); other < gridDim.x; other += 32) saved += larger(saving(other), 0.0);
  const bool sharing = lanes_sum<32>(saved) > (double)count * read_cost || !lengths;
  const auto is_shared = [&](int other) { return sharing && saving(other) > 0; };
  Tally all = {}, shared = {}, before = {};
  double longest = 0;
  for (int other = lane_index(); other < gridDim.x; other += 32) {
    if (!listed(other)) continue;
    const int k = offsets[other + 1] - offsets[other];
    all.add(k);
    if (is_shared(other)) shared.add(k);
    else longest = larger(longest, listed(other));
    if (is_shared(other) == is_shared(run) ? other < run : is_shared(other)) before.add(k);
  }
  all = all.over_warp();
  shared = shared.over_warp();
  before = before.over_warp();
  longest = lanes_max<32>(longest);
  if (run == 0 && threadIdx.x == 0) {
    counts[LIVE_RUNS] = all.runs;
    counts[LIVE_CENTERS] = all.centers;
    counts[SHARED_RUNS] = shared.runs;
    counts[SHARED_CENTERS] = shared.centers;
    counts[SHARED_STRIPS] = shared.strips;
    counts[LONGEST_LIST] = (int)longest;
  }
  if (!live[run]) return;

  const RunPeaks peaks = ((RunPeaks*)run_peaks)[run];
  const double run_drift = paths ? peaks.run_drift(run_drifts[run], frame_scale) : 0.0;
  const int first = offsets[run];
  for (int j = first + threadIdx.x; j < offsets[run + 1]; j += 256) {
    if (listed(run)) lineup[before.centers + j - first] = j;
    if (paths) drifts[j] = center_drift(paths[j], frame_scale, run_drift);
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  ((RunPeaks*)run_peaks)[run] = {};
  if (paths) run_drifts[run] = run_drift;
  if (listed(run)) live_runs[before.runs] = run;
  const float radius = (float)(sqrt(peaks.size + 0x1p-126) * 1.001);
  ((RunPlan*)run_plans)[run] = {(float)(peaks.center_error * 1.001), radius, 0.0f, before.centers, before.strips};
}

KERNEL(256, 1) pack_centers(PACKING) { pack_panels(THIS_PACKING); }
