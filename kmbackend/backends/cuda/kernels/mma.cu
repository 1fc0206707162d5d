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
// the t-th four columns of center g, and of rows g and g + 8, whose pairs alternate in `rows`. It holds the sums of row
// g, and then of row g + 8, at centers 2t and 2t + 1.
INLINE void mma(float (&sums)[4], const unsigned (&rows)[4], const unsigned* center) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(center[0]), "r"(center[1]));
#elif defined(__CUDA_ARCH__)
#pragma unroll
  for (int i = 0; i < 2; i++) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(rows[2 * i]), "r"(rows[2 * i + 1]), "r"(center[i]));
  }
#else
  const auto from = [](unsigned low, unsigned high, int lane) {
    return __shfl_sync(ALL, low | (uint64)high << 32, lane);
  };
  const int g = lane_index() / 4;
  const int t = lane_index() % 4;
  for (int part = 0; part < 4; part++) {
    const uint64 x[2] = {from(rows[0], rows[2], 4 * g + part), from(rows[1], rows[3], 4 * g + part)};
    const uint64 c[2] = {from(center[0], center[1], 8 * t + part), from(center[0], center[1], 8 * t + 4 + part)};
    for (int i = 0; i < 4; i++) add_products(sums[i], x[i / 2], c[i % 2]);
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
