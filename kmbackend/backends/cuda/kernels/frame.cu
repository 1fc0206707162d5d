// Measuring rows and centers in the screens' frame (see verdicts.cu), and planning a pass.

// For each row, what the summary needs: its peak, and its stored values' squared distance from `mean`. And what the
// screen needs: its `size` in the frame (the L1 norm, or the squared L2 norm), and its `row_error`, the length by which
// framing moved it. That error is measured, so it covers rounding and flushing alike; after an overflow it is no number.
KERNEL(256, 4) gauge_rows(ROWS, int64 n, const double* mean, const T* shift, double frame_scale, double* peaks,
                          double* scatters, float* sizes, float* row_errors) {
  const Rows rows = THESE_ROWS;
  for (int64 first = thread_index() / 32 * 4; first < n; first += thread_count() / 8) {
    const int64 wanted = first + lane_index() / 8;
    const int64 row = lesser(wanted, n - 1);
    const int64 begin = rows.begin(row);
    const double factor = rows.factor(row);
    const T gain = (T)(factor * frame_scale);
    double peak = 0;
    double scatter = 0;
    double size = 0;
    double row_error = 0;
    double squares = 0;
#pragma unroll 4
    for (int entry = threadIdx.x % 8, length = rows.length(row); entry < length; entry += 8) {
      const int column = rows.column(begin, entry);
      const T value = values[begin + entry];
      const T offset = SPARSE ? (T)0 : shift[column];
      const double x = widen(value) * factor;
      const double narrow = widen(framed(value, gain, offset));
      peak = larger(peak, fabs(x));
      scatter += difference_cost(EUCLIDEAN, x - mean[column]);
      squares += x * x;
      size += difference_cost(metric, narrow);
      row_error += difference_cost(metric, narrow - (x * frame_scale - widen(offset)));
    }
    peak = lanes_max<8>(peak);
    scatter = lanes_sum<8>(scatter);
    size = lanes_sum<8>(size);
    row_error = lanes_sum<8>(row_error);
    squares = lanes_sum<8>(squares);
    if (wanted < n && threadIdx.x % 8 == 0) {
      peaks[row] = peak;
      scatters[row] = scatter;
      sizes[row] = (float)size;
      // A row whose squares underflowed is scaled only roughly to unit length.
      const double misscaled = metric == COSINE ? frame_scale * sqrt(fabs(1.0 - squares)) : 0.0;
      row_errors[row] = (float)((metric == MANHATTAN ? row_error : sqrt(row_error) + misscaled) * 1.001);
    }
  }
}

// A block for each center. Its `size` is that of a row. Its `center_error` is the absolute error of any length to it:
// float32 flushing, underflow of the exact cost and, for cosine, that cost's rounding and how far the center is from
// unit length. A center that could overflow float32 has an infinite error, which leaves its run to exact arithmetic.
// With `lift`, a short center is made a unit one by a further coordinate, in which every row is zero; that is only
// sound for one pass, as no drift covers that coordinate. Its square goes in `lifts`.
KERNEL(256, 4) gauge_centers(const double* centers, int d, int metric, const T* shift, double frame_scale,
                             const int* run_of, const bool* live, bool lift, float* sizes, float* lifts,
                             double* center_errors) {
  if (!live[run_of[blockIdx.x]]) return;
  const double* center = centers + (int64)blockIdx.x * d;
  double size = block_sum([&](int j) {
    return difference_cost(metric, framed_center(center, shift, frame_scale, j));
  }, d);
  double center_error = 0x1p-44 + 0x1p-500 * frame_scale;
  double lifted = 0;
  if (metric == COSINE) {
    const double squares = block_sum([&](int j) { return center[j] * center[j]; }, d);
    lifted = lift && squares < 1.0 ? 1.0 - squares : 0.0;
    size += lifted * frame_scale * frame_scale;
    center_error += frame_scale * sqrt(fabs(1.0 - squares) - lifted + (d + 64.0) * 0x1p-49 * (1.0 + squares));
  }
  if (threadIdx.x != 0) return;
  sizes[blockIdx.x] = (float)size;
  lifts[blockIdx.x] = (float)(lifted * frame_scale * frame_scale);
  center_errors[blockIdx.x] = size < 0x1p120 ? center_error : INF;
}

// By a block of 256 threads, which all get the result.
INLINE double block_max(double value) {
  __shared__ double parts[8];
  value = lanes_max<32>(value);
  if (lane_index() == 0) parts[threadIdx.x / 32] = value;
  __syncthreads();
  value = lanes_max<8>(parts[threadIdx.x % 8]);
  __syncthreads();
  return value;
}

// A block for each run. Lists the live runs and, end to end, their centers. With `drift`, it also adds to each center's
// drift, in lengths: the center's own path, plus the longest step of any center of its run in each pass so far.
// A row's lead over its runner-up cannot shrink by more than its center's drift grows.
KERNEL(256, 1) plan_pass(const int* offsets, const bool* live, const float* sizes, const double* center_errors,
                         const double* drift, double frame_scale, double* seen, double* run_drifts, float* drifts,
                         float* run_bounds, int* live_runs, int* lineup, int* counts) {
  const int run = blockIdx.x;
  const int first = offsets[run];
  const int end = offsets[run + 1];
  double runs_before = 0;
  double centers_before = 0;
  double strips_before = 0;
  for (int other = lane_index(); other < run; other += 32) {
    if (!live[other]) continue;
    const int k = offsets[other + 1] - offsets[other];
    runs_before += 1;
    centers_before += k;
    strips_before += (k + 7) / 8;
  }
  const int place = (int)lanes_sum<32>(runs_before);
  const int start = (int)lanes_sum<32>(centers_before);
  const int first_strip = (int)lanes_sum<32>(strips_before);
  if (run == gridDim.x - 1 && threadIdx.x == 0) {
    const int k = live[run] ? end - first : 0;
    counts[LIVE_RUNS] = place + live[run];
    counts[LIVE_CENTERS] = start + k;
    counts[LIVE_STRIPS] = first_strip + (k + 7) / 8;
    counts[ACTIVE_ROWS] = counts[DOUBTFUL_ROWS] = 0;
  }
  if (!live[run]) return;
  double center_error = 0;
  double size = 0;
  double step = 0;
  const double before = drift ? run_drifts[run] : 0.0;
  for (int j = first + threadIdx.x; j < end; j += 256) {
    lineup[start + j - first] = j;
    center_error = larger(center_error, center_errors[j]);
    size = larger(size, sizes[j]);
    if (drift) {
      step = larger(step, drift[j] - seen[j]);
      seen[j] = drift[j];
    }
  }
  center_error = block_max(center_error);
  const float radius = (float)(sqrt(block_max(size) + 0x1p-126) * 1.001);
  const double after = (before + block_max(step) * frame_scale + 2 * center_error) * (1 + 0x1p-40);
  if (threadIdx.x == 0) {
    live_runs[place] = run;
    ((RunBounds*)run_bounds)[run] = {(float)(center_error * 1.001), radius, 0.0f, first_strip};
  }
  if (!drift) return;
  if (threadIdx.x == 0) run_drifts[run] = after;
  for (int j = first + threadIdx.x; j < end; j += 256) drifts[j] = (float)(drift[j] * frame_scale + after);
}

// The lined-up centers in the frame, as panels[panel][column][PANEL] with zeros for padding, and the `bias` that is
// added to each one's scores. `depth` is d, rounded up to a multiple of 4.
KERNEL(256, 1) pack_centers(const double* centers, int d, int depth, int metric, const T* shift, double frame_scale,
                            const float* sizes, const int* lineup, const int* counts, float* panels, float* bias) {
  const int count = counts[LIVE_CENTERS];
  const int quads = depth / 4;
  const int64 cells = (int64)((count + PANEL - 1) / PANEL) * quads * PANEL;
  for (int64 cell = thread_index(); cell < cells; cell += thread_count()) {
    const int within = (int)(cell % PANEL);
    const int quad = (int)(cell / PANEL % quads);
    const int panel = (int)(cell / PANEL / quads);
    const int place = panel * PANEL + within;
    const int which = place < count ? lineup[place] : -1;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int j = 4 * quad + i;
      const bool real = which >= 0 && j < d;
      const float c = real ? (float)framed_center(centers + (int64)which * d, shift, frame_scale, j) : 0.0f;
      panels[((int64)panel * depth + j) * PANEL + within] = metric == MANHATTAN ? c : -2.0f * c;
    }
    if (quad == 0) bias[place] = which >= 0 && (SPARSE || metric != MANHATTAN) ? sizes[which] : 0.0f;
  }
}
