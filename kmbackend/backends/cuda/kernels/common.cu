// What every kernel shares. The files of this folder are joined into one module, compiled with STORED (the type of the
// stored values), T (float or double: the narrowest that holds them), SPARSE (0 or 1) and the constants in module.py,
// and with fused multiply-adds only where written.

typedef long long int64;
typedef unsigned long long uint64;
typedef unsigned short float16;  // its bits

#define KERNEL(threads, blocks) extern "C" __global__ void __launch_bounds__(threads, blocks)
#define INLINE __device__ __forceinline__
#define ALL 0xffffffffu
#define INF __int_as_float(0x7f800000)

enum { EUCLIDEAN, MANHATTAN, COSINE };

INLINE int64 thread_index() { return (int64)blockIdx.x * blockDim.x + threadIdx.x; }
INLINE int64 thread_count() { return (int64)gridDim.x * blockDim.x; }
INLINE int lane_index() { return threadIdx.x % 32; }
INLINE int64 lesser(int64 a, int64 b) { return a < b ? a : b; }

// CuPy compiles with denormal floats flushed, and a plain cast would flush them too.
INLINE double widen(double value) { return value; }
INLINE double widen(float value) {
#ifdef __CUDACC__
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
#else
  return value;
#endif
}

// A stored value as a T.
INLINE double decoded(double value) { return value; }
INLINE float decoded(float value) { return value; }
INLINE float decoded(float16 bits) {
#ifdef __CUDACC__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  return __builtin_bit_cast(_Float16, bits);
#endif
}

// A block of rows. Dense rows have no `indices` or `indptr`, and rows that count as they are have no `scale`.
#define ROWS const STORED* values, const int* indices, const int64* indptr, const double* scale, int d, int metric
#define THESE_ROWS {values, indices, indptr, scale, d, metric}

struct Rows {
  const STORED* values;
  const int* indices;
  const int64* indptr;
  const double* scale;
  int d, metric;

  INLINE int64 begin(int64 row) const { return SPARSE ? indptr[row] : row * d; }
  INLINE int length(int64 row) const { return SPARSE ? (int)(indptr[row + 1] - indptr[row]) : d; }
  INLINE int column(int64 begin, int entry) const { return SPARSE ? indices[begin + entry] : entry; }
  INLINE double factor(int64 row) const { return scale ? scale[row] : 1.0; }
  INLINE double stored(int64 at) const { return widen(decoded(__ldg(values + at))); }
  INLINE bool unlabelled(int64 row) const { return metric == COSINE && scale[row] == 0; }

  // One coordinate, as the metric sees it.
  INLINE double at(int64 row, int wanted) const {
    const int64 first = begin(row);
    if (!SPARSE) return stored(first + wanted) * factor(row);
    const int count = length(row);
    int low = 0;
    for (int high = count; low < high;) {
      const int middle = low + (high - low) / 2;
      if (indices[first + middle] < wanted) low = middle + 1;
      else high = middle;
    }
    return low < count && indices[first + low] == wanted ? stored(first + low) * factor(row) : 0.0;
  }
};

// Work on several runs is cut into tasks of one run and one chunk of rows. Neighbouring tasks run at the same time
// and share the cache, so they share what is larger: dense rows, or the centers of sparse rows.
struct Task {
  int64 chunk;
  int run;
  INLINE Task(int64 task, int64 chunks, int runs)
      : chunk(SPARSE ? task % chunks : task / runs), run((int)(SPARSE ? task / chunks : task % runs)) {}
};

INLINE double difference_cost(int metric, double difference) {
  return metric == MANHATTAN ? fabs(difference) : difference * difference;
}

// Reductions over each aligned group of LANES lanes. The whole warp must call them.
template <int LANES>
INLINE double lanes_sum(double value) {
#pragma unroll
  for (int step = 1; step < LANES; step *= 2) value += __shfl_xor_sync(ALL, value, step);
  return value;
}

// By a block of 256 threads, which all get the result.
INLINE double threads_sum(double value) {
  __shared__ double by_warp[8];
  value = lanes_sum<32>(value);
  if (lane_index() == 0) by_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = lanes_sum<8>(by_warp[threadIdx.x % 8]);
  __syncthreads();
  return value;
}

// The larger of two numbers, or a NaN if there is one.
INLINE double larger(double a, double b) { return b > a || b != b ? b : a; }

template <int LANES>
INLINE double lanes_max(double value) {
#pragma unroll
  for (int step = 1; step < LANES; step *= 2) value = larger(value, __shfl_xor_sync(ALL, value, step));
  return value;
}

// The sum of a cluster's limbs, coarsest first.
INLINE double limb_sum(const double* first, int limbs, int64 stride) {
  double total = first[0];
#pragma unroll 1
  for (int limb = 1; limb < limbs; limb++) total += first[limb * stride];
  return total;
}

// Takes the limb that belongs to a rounding constant out of `rest`.
INLINE double take_limb(double& rest, double constant) {
  const double limb = (rest + constant) - constant;
  rest -= limb;
  return limb;
}

// The cheapest center so far, the lowest among ties.
struct Cheapest {
  double cost;
  int center;

  INLINE void offer(double other_cost, int other_center) {
    if (other_cost < cost || (other_cost == cost && other_center < center)) {
      cost = other_cost;
      center = other_center;
    }
  }

  // Among the teams of MEMBERS lanes in each aligned group of LANES. The whole warp must call it.
  template <int MEMBERS, int LANES>
  INLINE void agree() {
#pragma unroll
    for (int step = MEMBERS; step < LANES; step *= 2) {
      offer(__shfl_xor_sync(ALL, cost, step), __shfl_xor_sync(ALL, center, step));
    }
  }
};
