// Single passes over the rows: their scales, their columns' sums and peaks, and copies.

KERNEL(256, 1) row_scales(ROWS, int64 n, double* out) {
  const Rows rows = THESE_ROWS;
  for (int64 first = thread_index() / 32 * TEAMS; first < n; first += thread_count() / TEAM) {
    const int64 wanted = first + lane_index() / TEAM, row = lesser(wanted, n - 1), begin = rows.begin(row);
    const auto square = [&](int entry) { return difference_cost(EUCLIDEAN, rows.stored(begin + entry)); };
#if SPARSE
    double sum = 0;
    for (int entry = 0, count = rows.length(row); entry < count; entry++) sum += square(entry);
#else
    const double sum = team_sum(square, d);
#endif
    if (wanted < n && threadIdx.x % TEAM == 0) out[row] = inverse_length(sum);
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
    double sum = 0, peak = 0;
#pragma unroll 8
    for (int64 row = cell / d; row < n; row += stripes) {
      const double x = rows.at(row, column);
      sum += x;
      peak = larger(peak, fabs(x));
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
    const int64 row = ids[slot], begin = rows.begin(row);
    for (int entry = lane_index(), length = rows.length(row); entry < length; entry += 32) {
      out[slot * d + rows.column(begin, entry)] = rows.stored(begin + entry) * rows.factor(row);
    }
  }
}
