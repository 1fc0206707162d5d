// Single passes over the rows: their scales, their columns' sums and peaks, and copies.

// Each row's Euclidean or Manhattan cost from the origin; with `invert`, one over the root of that.
KERNEL(256, 4) row_origins(ROWS, int64 n, bool invert, double* out) {
  const Rows rows = THESE_ROWS;
  for (int64 first = thread_index() / 32 * TEAMS; first < n; first += thread_count() / TEAM) {
    const int64 wanted = first + lane_index() / TEAM;
    const int64 row = lesser(wanted, n - 1);
    const int64 begin = rows.begin(row);
    const double factor = rows.factor(row);
    const auto term = [&](int entry) { return difference_cost(metric, rows.stored(begin + entry) * factor); };
#if SPARSE
    double sum = 0;
    for (int entry = 0, count = rows.length(row); entry < count; entry++) sum += term(entry);
#else
    const double sum = team_sum(term, d);
#endif
    if (wanted < n && threadIdx.x % TEAM == 0) out[row] = invert ? inverse_length(sum) : sum;
  }
}

// Magnitudes are ordered as their bits are, with NaN above infinity.
INLINE void raise_peak(double* peak, double value) {
  atomicMax((uint64*)peak, (uint64)__double_as_longlong(value) & 0x7fffffffffffffffull);
}

// Each column's peak. Dense rows are dealt into `stripes`, and tallies[stripe][column] is a sum of values.
// For sparse rows, tallies[0][column] counts the stored values.
KERNEL(256, 1) scan_columns(ROWS, int64 n, int64 stripes, double* peaks, double* tallies) {
  const Rows rows = THESE_ROWS;
#if SPARSE
  for (int64 row = thread_index() / 32; row < n; row += thread_count() / 32) {
    for (int64 at = indptr[row] + lane_index(); at < indptr[row + 1]; at += 32) {
      raise_peak(peaks + indices[at], rows.stored(at) * rows.factor(row));
      atomicAdd(tallies + indices[at], 1.0);
    }
  }
#else
  for (int64 cell = thread_index(); cell < stripes * d; cell += thread_count()) {
    const int column = (int)(cell % d);
    double sum = 0;
    double peak = 0;
    for (int64 first = cell / d; first < n; first += 8 * stripes) {
      double x[8];
#pragma unroll
      for (int i = 0; i < 8; i++) x[i] = rows.at(lesser(first + i * stripes, n - 1), column);
#pragma unroll
      for (int i = 0; i < 8; i++) {
        sum += first + i * stripes < n ? x[i] : 0.0;
        peak = larger(peak, fabs(x[i]));
      }
    }
    tallies[cell] = sum;
    raise_peak(peaks + column, peak);
  }
#endif
}

// The chosen rows as dense float64. `out` starts as zeros.
KERNEL(256, 1) take_rows(ROWS, const int* ids, int64 count, double* out) {
  const Rows rows = THESE_ROWS;
  for (int64 slot = thread_index() / 32; slot < count; slot += thread_count() / 32) {
    const int64 row = ids[slot];
    const int64 begin = rows.begin(row);
    for (int entry = lane_index(), length = rows.length(row); entry < length; entry += 32) {
      out[slot * d + rows.column(begin, entry)] = rows.stored(begin + entry) * rows.factor(row);
    }
  }
}

// Labels among the stacked centers, counted from a run's `first` center instead.
KERNEL(256, 1) own_labels(const int* labels, int64 count, int first, int* out) {
  for (int64 at = thread_index(); at < count; at += thread_count()) out[at] = labels[at] < 0 ? -1 : labels[at] - first;
}
