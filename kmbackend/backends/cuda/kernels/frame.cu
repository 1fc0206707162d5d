// Measuring rows in the screens' frame (see verdicts.cu).

// What the screen needs of each row: its `size` in the frame (the L1 norm, or the squared L2 norm), and its
// `row_error`, the length by which framing moved it. That error is measured, so it covers rounding and flushing alike;
// after an overflow it is no number. Also the `largest_size`, which starts as zero.
//
// And what the summary needs: for each warp, its rows' stored values' squared distance from `mean`; the `least_peak` of
// a row that is not zero, which starts as infinity; and the number of `zero_rows`.
KERNEL(256, 4) gauge_rows(ROWS, int64 n, const double* mean, const T* shift, double frame_scale, float* sizes,
                          float* row_errors, float* largest_size, double* scatters, double* least_peak,
                          double* zero_rows) {
  const Rows rows = THESE_ROWS;
  double total_scatter = 0;
  double largest = 0;
  double least = INF;
  int zeros = 0;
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
      const T value = decoded(values[begin + entry]);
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
      total_scatter += scatter;
      largest = larger(largest, size);
      if (peak > 0 && peak < least) least = peak;
      zeros += peak == 0;
      sizes[row] = (float)size;
      // A row whose squares underflowed is scaled only roughly to unit length.
      const double misscaled = metric == COSINE ? frame_scale * sqrt(fabs(1.0 - squares)) : 0.0;
      row_errors[row] = (float)((metric == MANHATTAN ? row_error : sqrt(row_error) + misscaled) * 1.001);
    }
  }
  total_scatter = lanes_sum<32>(total_scatter);
  largest = lanes_max<32>(largest);
  least = -lanes_max<32>(-least);
  const double all_zeros = lanes_sum<32>(zeros);
  if (lane_index() != 0) return;
  scatters[thread_index() / 32] = total_scatter;
  atomicMax((int*)largest_size, __float_as_int((float)largest) & 0x7fffffff);
  atomicMin((uint64*)least_peak, (uint64)__double_as_longlong(least));
  if (all_zeros) atomicAdd(zero_rows, all_zeros);
}
