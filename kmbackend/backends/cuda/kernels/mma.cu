// The instructions that the tensor screen needs, each with a plain form for builds that run on a CPU.

// Eight float16 values.
struct alignas(16) Halves {
  unsigned pairs[4];
};

#ifndef __CUDA_ARCH__
// Adds four products, rounding each sum towards zero: the worst that a card may do.
INLINE void add_products(float& sum, uint64 a, uint64 b) {
  for (int bit = 0; bit < 64; bit += 16) {
    const double x = __builtin_bit_cast(_Float16, (unsigned short)(a >> bit));
    const double c = __builtin_bit_cast(_Float16, (unsigned short)(b >> bit));
    const double exact = sum + x * c;
    sum = (float)exact;
    if (fabs(sum) > fabs(exact)) sum = nextafterf(sum, 0);
  }
}
#endif

// A warp adds the products of 16 rows and 8 centers over 16 columns. With g = lane / 4 and t = lane % 4, a lane brings
// four columns, the t-th four, of rows g (`upper`) and g + 8 (`lower`) and of center g. It holds the sums of row g, and
// then of row g + 8, at centers 2t and 2t + 1.
INLINE void mma(float (&sums)[4], const unsigned* upper, const unsigned* lower, const unsigned* center) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(center[0]), "r"(center[1]));
#elif defined(__CUDA_ARCH__)
#pragma unroll
  for (int i = 0; i < 2; i++) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(upper[i]), "r"(lower[i]), "r"(center[i]));
  }
#else
  const auto from = [](const unsigned* pairs, int lane) {
    return __shfl_sync(ALL, pairs[0] | (uint64)pairs[1] << 32, lane);
  };
  const int g = lane_index() / 4;
  const int t = lane_index() % 4;
  for (int part = 0; part < 4; part++) {
    const uint64 rows[2] = {from(upper, 4 * g + part), from(lower, 4 * g + part)};
    const uint64 centers[2] = {from(center, 8 * t + part), from(center, 8 * t + 4 + part)};
    for (int i = 0; i < 4; i++) add_products(sums[i], rows[i / 2], centers[i % 2]);
  }
#endif
}

// Starts a copy of 16 bytes from global to shared memory.
INLINE void start_copy(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  const unsigned address = (unsigned)__cvta_generic_to_shared(to);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(address), "l"(from) : "memory");
#else
  *(Halves*)to = *(const Halves*)from;
#endif
}

// Waits for the copies that this thread has started.
INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" : : : "memory");
#endif
}
