// CUDA C for g++. Warp functions ignore their masks, and wait for every lane that has not returned.
#pragma once

#include <assert.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "driver.h"
#include "entry.h"

#define __CUDACC_VER_MAJOR__ 13
#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __align__(16)

constexpr int warpSize = 32;

// Barriers and votes

inline void __syncthreads() { block_vote(false); }
inline int __syncthreads_count(int vote) { return block_vote(vote); }
inline int __syncthreads_or(int vote) { return block_vote(vote) > 0; }
inline int __syncthreads_and(int vote) { return block_vote(!vote) == 0; }
inline void __syncwarp(unsigned = 0) { warp_exchange(0); }
inline void __threadfence() {}
inline void __threadfence_block() {}

inline unsigned __ballot_sync(unsigned, bool vote) {
  const unsigned long long* lanes = warp_exchange(vote);
  unsigned votes = 0;
  for (int lane = 0; lane < warpSize; lane++) votes |= (unsigned)lanes[lane] << lane;
  return votes;
}

inline int __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, bool vote) { return __ballot_sync(mask, !vote) == 0; }

// Shuffles

template <class V>
V __shfl_sync(unsigned, V value, int lane, int width = warpSize) {
  static_assert(sizeof value <= sizeof(unsigned long long));
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  const int first = running_thread % warpSize & -width;
  memcpy(&value, warp_exchange(bits) + first + (lane & (width - 1)), sizeof value);
  return value;
}

template <class V>
V __shfl_xor_sync(unsigned mask, V value, int flip, int width = warpSize) {
  return __shfl_sync(mask, value, running_thread ^ flip, width);
}

template <class V>
V __shfl_up_sync(unsigned mask, V value, int step, int width = warpSize) {
  const int lane = running_thread % width;
  return __shfl_sync(mask, value, lane < step ? lane : lane - step, width);
}

template <class V>
V __shfl_down_sync(unsigned mask, V value, int step, int width = warpSize) {
  const int lane = running_thread % width;
  return __shfl_sync(mask, value, lane + step >= width ? lane : lane + step, width);
}

// Memory. One thread runs at a time, so plain operations are atomic.

#define NUMBER_ATOMICS(V)                                                     \
  inline V atomicAdd(V* at, V value) { return std::exchange(*at, *at + value); } \
  inline V atomicExch(V* at, V value) { return std::exchange(*at, value); }

#define INTEGER_ATOMICS(V)                                                                     \
  inline V atomicMax(V* at, V value) { return std::exchange(*at, value > *at ? value : *at); } \
  inline V atomicMin(V* at, V value) { return std::exchange(*at, value < *at ? value : *at); } \
  inline V atomicOr(V* at, V value) { return std::exchange(*at, *at | value); }                \
  inline V atomicAnd(V* at, V value) { return std::exchange(*at, *at & value); }               \
  inline V atomicCAS(V* at, V old, V value) { return std::exchange(*at, *at == old ? value : *at); }

NUMBER_ATOMICS(int)
NUMBER_ATOMICS(unsigned)
NUMBER_ATOMICS(unsigned long long)
NUMBER_ATOMICS(float)
NUMBER_ATOMICS(double)
INTEGER_ATOMICS(int)
INTEGER_ATOMICS(unsigned)
INTEGER_ATOMICS(unsigned short)
INTEGER_ATOMICS(long long)
INTEGER_ATOMICS(unsigned long long)

template <class V>
V __ldg(const V* at) {
  return *at;
}

// Vectors

#define PAIR(name, V)                  \
  struct alignas(2 * sizeof(V)) name { \
    V x, y;                            \
  };                                   \
  inline name make_##name(V x, V y) { return {x, y}; }

#define QUADRUPLE(name, V)             \
  struct alignas(4 * sizeof(V)) name { \
    V x, y, z, w;                      \
  };                                   \
  inline name make_##name(V x, V y, V z, V w) { return {x, y, z, w}; }

PAIR(int2, int)
PAIR(uint2, unsigned)
PAIR(float2, float)
PAIR(double2, double)
QUADRUPLE(int4, int)
QUADRUPLE(uint4, unsigned)
QUADRUPLE(float4, float)

// Bits

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }

// Arithmetic

template <class A, class B>
using CommonNumber = std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, std::common_type_t<A, B>>;

template <class A, class B>
CommonNumber<A, B> min(A a, B b) {
  return b < a || a != a ? b : a;
}

template <class A, class B>
CommonNumber<A, B> max(A a, B b) {
  return b > a || a != a ? b : a;
}

inline double rsqrt(double value) { return 1 / sqrt(value); }
// A card's quick forms may be off by two units in the last place, either way.
inline float roughly(float exact) { return exact * (__builtin_bit_cast(int, exact) & 1 ? 1 + 0x1p-23f : 1 - 0x1p-23f); }
inline float rsqrtf(float value) { return roughly(1 / sqrtf(value)); }
inline float __fdividef(float value, float divisor) { return roughly(value / divisor); }

// CuPy compiles with denormal floats flushed to zero.
inline float flush_denormal(float value) { return fabsf(value) < FLT_MIN ? 0.0f : value; }
#define fmaf(a, b, c) flush_denormal(__builtin_fmaf(flush_denormal(a), flush_denormal(b), flush_denormal(c)))
