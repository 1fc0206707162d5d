// Sums of term(0) ... term(count - 1) in the order that the protocol fixes: runs of SUM_COLUMNS terms, each added as
// NumPy adds them. Eight lanes hold NumPy's eight partial sums.

// By eight lanes: the run of terms from `first` on, which may be empty. The whole warp must call it.
template <class Term>
INLINE double team_part(Term& term, int first, int count) {
  const int length = first < count ? (int)lesser(SUM_COLUMNS, count - first) : 0;
  const int whole = length & ~7;
  double sum = 0;
#pragma unroll 4
  for (int j = threadIdx.x % 8; j < whole; j += 8) sum += term(first + j);
  sum = lanes_sum<8>(sum);
  for (int j = whole; j < length; j++) sum += term(first + j);
  return sum;
}

// By eight lanes. The whole warp must call it, with one count.
template <class Term>
INLINE double team_sum(Term term, int count) {
  double sum = 0;
  for (int first = 0; first < count; first += SUM_COLUMNS) sum += team_part(term, first, count);
  return sum;
}

// By a block of 256 threads, which all get the result.
template <class Term>
INLINE double block_sum(Term term, int count) {
  __shared__ double parts[32];
  const int team = threadIdx.x / 8;
  double sum = 0;
  for (int round = 0; round < count; round += 32 * SUM_COLUMNS) {
    const double part = team_part(term, round + team * SUM_COLUMNS, count);
    if (threadIdx.x % 8 == 0) parts[team] = part;
    __syncthreads();
    for (int other = 0; other < 32 && round + other * SUM_COLUMNS < count; other++) sum += parts[other];
    __syncthreads();
  }
  return sum;
}

// By a warp. Each lane asks for its terms in ascending order.
template <class Term>
INLINE double warp_sum(Term term, int count) {
  double sum = 0;
  for (int round = 0; round < count; round += 4 * SUM_COLUMNS) {
    const double part = team_part(term, round + lane_index() / 8 * SUM_COLUMNS, count);
#pragma unroll
    for (int team = 0; team < 4; team++) sum += __shfl_sync(ALL, part, 8 * team);
  }
  return sum;
}

// 1 / sqrt(squares), with 0 for 0 and NaN for an overflow, as in the reference.
INLINE double inverse_length(double squares) {
  return squares == 0 ? 0.0 : squares == INF ? squares - squares : 1.0 / sqrt(squares);
}
