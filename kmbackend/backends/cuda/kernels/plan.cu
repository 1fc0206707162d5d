// Planning a pass (see lineup.cu): measure the centers, list the rows that each run must look at again, line up the
// runs, and pack their centers.

// The largest among a run's centers in this pass, and how many of them have moved. They start as zeros, and plan_pass
// leaves them so.
struct RunPeaks {
  double center_error, size, step, moved;

  // A center's *drift* is a length: its own path, plus its run's drift, which is the sum of the longest step of any
  // center of the run in each pass. A row's lead over its runner-up cannot shrink by more than that grows.
  INLINE double run_drift(double before, double longest_step, double frame_scale) const {
    return (before + longest_step * frame_scale + 2 * center_error) * (1 + 0x1p-40);
  }

  // A center is *fast* if its step is longer than this, and otherwise *slow*. If few have moved, all of those are fast.
  INLINE double slow_step(int k) const { return 2 * moved <= k ? 0.0 : step / 4; }
};

INLINE float center_drift(double path, double frame_scale, double run_drift) {
  return (float)(path * frame_scale + run_drift);
}

// A block for each center. It notes in `live` which runs take part: those that are `chosen`, or else those whose
// `shifts` exceed the least, or else all. It empties each run's lists.
//
// A center's `size` is that of a row. Its `center_error` is the absolute error of any length to it: float32 flushing,
// underflow of the exact cost and, for cosine, that cost's rounding and how far the center is from unit length. A
// center that could overflow float32 has an infinite error, which leaves its run to exact arithmetic.
// Without `paths` there is only this pass, and a short center is made a unit one by a further coordinate, in which
// every row is zero; no drift would cover that coordinate. Its square goes in `lifts`.
KERNEL(256, 4) gauge_centers(const double* centers, int d, int metric, const T* shift, double frame_scale,
                             const int* offsets, const int* run_of, const bool* chosen, const double* shifts,
                             double least_shift, const double* paths, const double* seen, bool* live, int* stale_rows,
                             int* partial_rows, int* doubtful_rows, float* sizes, float* lifts, double* run_peaks) {
  const int cluster = blockIdx.x;
  const int run = run_of[cluster];
  const bool takes_part = chosen ? chosen[run] : !shifts || shifts[run] > least_shift;
  if (cluster == offsets[run] && threadIdx.x == 0) {
    live[run] = takes_part;
    stale_rows[run] = partial_rows[run] = doubtful_rows[run] = 0;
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
  if (!paths || paths[cluster] == seen[cluster]) return;
  raise_peak(&peaks.step, paths[cluster] - seen[cluster]);
  atomicAdd(&peaks.moved, 1.0);
}

// Lists, for each live run, the rows whose lead may be used up (Hamerly's test). Those that still lead over the slow
// centers are partial. A block takes a chunk of one run.
KERNEL(256, 4) sift_rows(int runs, const int* offsets, const bool* live, int64 count, const int* labels,
                         const float* keys, const double* paths, double frame_scale, const double* run_drifts,
                         const double* run_peaks, int* lists, int* lengths, int* partial_lengths) {
  __shared__ int by_warp[8][2];  // here and below, for the front of the list and for its back
  __shared__ int starts[2];
  const int warp = threadIdx.x / 32;
  const int64 chunks = parts_of(count, SIFT_CHUNK);
  for (int64 block = blockIdx.x; block < chunks * runs; block += gridDim.x) {
    const Task task(block, chunks, runs);
    if (!live[task.run]) continue;
    const RunPeaks peaks = ((const RunPeaks*)run_peaks)[task.run];
    const int k = offsets[task.run + 1] - offsets[task.run];
    const bool parted = k > FEW_TO_PART && peaks.moved > 0;
    const double run_drift = peaks.run_drift(run_drifts[task.run], peaks.step, frame_scale);
    const double slow_drift = peaks.run_drift(run_drifts[task.run], peaks.slow_step(k), frame_scale);
    const int64 first = task.chunk * SIFT_CHUNK + warp * (SIFT_CHUNK / 8) + lane_index();
    bool stale[SIFT_CHUNK / 256];
    bool partial[SIFT_CHUNK / 256];
#pragma unroll
    for (int i = 0; i < SIFT_CHUNK / 256; i++) {
      const int64 at = task.run * count + lesser(first + 32 * i, count - 1);
      const int label = labels[at];
      const float key = keys[at];
      const double path = paths[label < 0 ? 0 : label];
      stale[i] = !(key > (label < 0 ? 0.0f : center_drift(path, frame_scale, run_drift))) && first + 32 * i < count;
      partial[i] = parted && label >= 0 && slow_lead(key, center_drift(path, frame_scale, slow_drift)) > 0;
    }
    int places[SIFT_CHUNK / 256];
    int in_front = 0;
    int at_back = 0;
#pragma unroll
    for (int i = 0; i < SIFT_CHUNK / 256; i++) {
      const unsigned front = __ballot_sync(ALL, stale[i] && !partial[i]);
      const unsigned back = parted ? __ballot_sync(ALL, stale[i] && partial[i]) : 0;
      const unsigned earlier = (1u << lane_index()) - 1;
      places[i] = partial[i] ? at_back + __popc(back & earlier) : in_front + __popc(front & earlier);
      in_front += __popc(front);
      at_back += __popc(back);
    }
    if (lane_index() < 2) by_warp[warp][lane_index()] = lane_index() ? at_back : in_front;
    __syncthreads();
    int before[2] = {};
    for (int other = 0; other < warp; other++) {
      before[0] += by_warp[other][0];
      before[1] += by_warp[other][1];
    }
    if (threadIdx.x == 255) {
      starts[0] = atomicAdd(lengths + task.run, before[0] + in_front);
      starts[1] = parted ? atomicAdd(partial_lengths + task.run, before[1] + at_back) : 0;
    }
    __syncthreads();
    int* list = lists + task.run * count;
    const int64 front = starts[0] + before[0];
    const int64 back = count - 1 - starts[1] - before[1];
#pragma unroll
    for (int i = 0; i < SIFT_CHUNK / 256; i++) {
      if (stale[i]) list[partial[i] ? back - places[i] : front + places[i]] = (int)(first + 32 * i);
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
//
// Partial rows gain no lead over the centers that they pass over. So if over half are fast, they meet all.
KERNEL(256, 1) plan_pass(const int* offsets, const bool* live, const int* lengths, const int* partial_lengths,
                         int64 count, int read_cost, const double* paths, double* seen, double frame_scale,
                         double* run_peaks, double* run_drifts, float* drifts, float* run_plans, int* live_runs,
                         int* lineup, int* counts) {
  __shared__ int fast_centers, slow_centers;
  const int run = blockIdx.x;
  const auto in_full = [&](int other) { return !live[other] ? 0 : lengths ? lengths[other] : (int)count; };
  const auto partial = [&](int other) { return partial_lengths[other]; };
  const auto listed = [&](int other) { return in_full(other) + partial(other); };
  const auto saving = [&](int other) {
    const double padded = (offsets[other + 1] - offsets[other] + 7) / 8 * 8;
    return (in_full(other) - count) * padded + (double)listed(other) * read_cost;
  };
  double saved = 0;
  for (int other = lane_index(); other < gridDim.x; other += 32) saved += larger(saving(other), 0.0);
  const bool sharing = lanes_sum<32>(saved) > (double)count * read_cost || !lengths;
  const auto is_shared = [&](int other) { return sharing && saving(other) > 0; };
  Tally all = {}, shared = {}, before = {};
  double longest = 0;
  double longest_partial = 0;
  for (int other = lane_index(); other < gridDim.x; other += 32) {
    if (!listed(other)) continue;
    const int k = offsets[other + 1] - offsets[other];
    all.add(k);
    if (is_shared(other)) {
      shared.add(k);
    } else {
      longest = larger(longest, in_full(other));
      longest_partial = larger(longest_partial, partial(other));
    }
    if (is_shared(other) == is_shared(run) ? other < run : is_shared(other)) before.add(k);
  }
  all = all.over_warp();
  shared = shared.over_warp();
  before = before.over_warp();
  longest = lanes_max<32>(longest);
  longest_partial = lanes_max<32>(longest_partial);
  if (run == 0 && threadIdx.x == 0) {
    counts[LIVE_RUNS] = all.runs;
    counts[LIVE_CENTERS] = all.centers;
    counts[SHARED_RUNS] = shared.runs;
    counts[SHARED_CENTERS] = shared.centers;
    counts[SHARED_STRIPS] = shared.strips;
    counts[LONGEST_LIST] = (int)longest;
    counts[LONGEST_PARTIAL] = (int)longest_partial;
  }
  if (!live[run]) return;

  const RunPeaks peaks = ((RunPeaks*)run_peaks)[run];
  const int first = offsets[run];
  const int k = offsets[run + 1] - first;
  const double slow_step = peaks.slow_step(k);
  const double run_drift = paths ? peaks.run_drift(run_drifts[run], peaks.step, frame_scale) : 0.0;
  const double slow_drift = paths ? peaks.run_drift(run_drifts[run], slow_step, frame_scale) : 0.0;
  if (threadIdx.x == 0) fast_centers = slow_centers = 0;
  __syncthreads();
  for (int j = first + threadIdx.x; j < first + k; j += 256) {
    int place = j - first;
    if (partial(run)) {  // any order will do, as no screen breaks a tie
      place = paths[j] - seen[j] <= slow_step ? k - 1 - atomicAdd(&slow_centers, 1) : atomicAdd(&fast_centers, 1);
    }
    if (listed(run)) lineup[before.centers + place] = j;
    if (!paths) continue;
    const auto with = [&](double drift) { return center_drift(paths[j], frame_scale, drift); };
    ((Drift*)drifts)[j] = {with(0.0), with(run_drift), with(slow_drift)};
    seen[j] = paths[j];
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  ((RunPeaks*)run_peaks)[run] = {};
  if (paths) run_drifts[run] = run_drift;
  if (listed(run)) live_runs[before.runs] = run;
  const float radius = (float)(sqrt(peaks.size + 0x1p-126) * 1.001);
  const float center_error = (float)(peaks.center_error * 1.001);
  const int fast = 2 * fast_centers <= k ? (fast_centers + 7) / 8 * 8 : k;
  ((RunPlan*)run_plans)[run] = {center_error, radius, 0.0f, before.centers, before.strips, fast};
}

KERNEL(256, 1) pack_centers(PACKING) { pack_panels(THIS_PACKING); }
