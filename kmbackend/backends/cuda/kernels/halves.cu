// Float16 copies of dense rows and centers, with the length by which rounding moved each one.
//
// A row is `chunks` chunks of STEPS steps of 32 columns, filled up with zeros. Centers lie as
// [chunk][strip][step][lane], with room for `all_strips`, and go to the lanes by *stages*: one chunk of STRIPS strips.

#define STAGE (STRIPS * STEPS * 32)  // its Halves

// The column at place i of the given eight. A product is the same under any order of its terms, and in this one, four
// lanes that fill a step read neighbouring columns.
INLINE int half_column(int eight, int i) { return eight / 4 * 32 + 4 * i + eight % 4; }

// The power of two, on top of the frame's scale, that brings a row of the largest squared length to under 2^14.
INLINE float half_gain(float largest_size) {
  const int exponent = (__float_as_int(largest_size) >> 23 & 0xff) - 127;
  return __int_as_float((127 + 13 - (exponent >> 1)) << 23);
}

// The nearest float16 that is finite, and is normal or zero.
INLINE float rounded_to_half(float value) {
  const float size = fminf(fabsf(value), 65504.0f);
  const int bits = size < 0x1p-14f ? 0 : (__float_as_int(size) + 0x1000) & ~0x1fff;
  return copysignf(__int_as_float(bits), value);
}

INLINE unsigned half_bits(float rounded) {
  const unsigned bits = __float_as_int(rounded);
  return (bits >> 16 & 0x8000) | (rounded == 0 ? 0 : ((bits & 0x7fffffff) >> 13) - (112 << 10));
}

// Rounds eight values, and adds to the squared length of the result and of its error. A NaN stays in the error.
template <class Value>
INLINE Halves round_eight(const Value (&values)[8], double& size, double& error) {
  Halves halves = {};
#pragma unroll
  for (int i = 0; i < 8; i++) {
    const float rounded = rounded_to_half((float)values[i]);
    const double wide = rounded;
    const double lost = values[i] - (Value)rounded;
    size = fma(wide, wide, size);
    error = fma(lost, lost, error);
    halves.pairs[i / 2] |= half_bits(rounded) << i % 2 * 16;
  }
  return halves;
}

// Never too low, even after float32 has flushed the smallest errors.
INLINE float error_length(double squared) { return (float)(sqrt(squared) * 1.001 + 0x1p-60); }

// Bounds on a center, or on all of a run's: its length with or without rounding, and how far rounding moved it.
struct alignas(8) HalfCenter {
  float radius, error;
};

// Four lanes for each row. The errors are those on top of the frame's own.
KERNEL(256, 4) halve_rows(ROWS, int64 n, const T* shift, double frame_scale, const float* largest_size, int chunks,
                          unsigned* halves, float* sizes, float* errors) {
  const Rows rows = THESE_ROWS;
  const float gain = half_gain(*largest_size);
  const int eights = chunks * STEPS * 4;
  for (int64 first = thread_index() / 32 * 8; first < n; first += thread_count() / 4) {
    const int64 wanted = first + lane_index() / 4;
    const int64 row = lesser(wanted, n - 1);
    const T framing = (T)(rows.factor(row) * frame_scale);
    double size = 0;
    double error = 0;
    for (int eight = threadIdx.x % 4; eight < eights; eight += 4) {
      float x[8];
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const int column = half_column(eight, i);
        x[i] = column < d ? framed(decoded(values[row * d + column]), framing, shift[column]) * gain : 0.0f;
      }
      const Halves rounded = round_eight(x, size, error);
      if (wanted < n) ((Halves*)halves)[row * eights + eight] = rounded;
    }
    size = lanes_sum<4>(size);
    error = lanes_sum<4>(error);
    if (wanted < n && threadIdx.x % 4 == 0) {
      sizes[row] = (float)size;
      errors[row] = error_length(error);
    }
  }
}

// Packs the lined-up centers for both screens; for this one, with a warp for each. Sums start from the `half_bias`,
// which is minus half the center's squared length with its lift, and minus infinity for padding. The padding's values
// are left as they are, so `stages` must start out finite.
KERNEL(256, 4) halve_centers(PACKING, const float* lifts, const float* largest_size, int chunks, int all_strips,
                             const int* offsets, const int* run_of, float* run_plans, unsigned* stages,
                             float* half_bias, float* half_centers) {
  pack_panels(THIS_PACKING);
  const double gain = half_gain(*largest_size);
  for (int64 entry = thread_index() / 32; entry < counts[LIVE_CENTERS]; entry += thread_count() / 32) {
    const int64 cluster = lineup[entry];
    const int run = run_of[cluster];
    RunPlan& plan = ((RunPlan*)run_plans)[run];
    const int within = (int)entry - plan.first_center;
    const int place = 8 * plan.first_strip + within;
    double size = 0;
    double error = 0;
    for (int eight = lane_index(); eight < chunks * STEPS * 4; eight += 32) {
      double c[8];
#pragma unroll
      for (int i = 0; i < 8; i++) {
        const int column = half_column(eight, i);
        c[i] = column < d ? framed_center(centers + cluster * d, shift, frame_scale, column) * gain : 0.0;
      }
      const int step = eight / 4;
      const int64 strip = (int64)(step / STEPS) * all_strips + place / 8;
      ((Halves*)stages)[(strip * STEPS + step % STEPS) * 32 + place % 8 * 4 + eight % 4] = round_eight(c, size, error);
    }
    size = lanes_sum<32>(size);
    error = lanes_sum<32>(error);
    if (lane_index() == 0) {
      const double lifted = size + lifts[cluster] * gain * gain;
      const float moved = error_length(error);
      half_bias[place] = (float)(-lifted / 2);
      ((HalfCenter*)half_centers)[entry] = {(float)(sqrt(lifted) * 1.001) + moved, moved};
      atomicMax((int*)&plan.half_error, __float_as_int(moved) & 0x7fffffff);
    } else if (within + 1 == offsets[run + 1] - offsets[run] && place % 8 + lane_index() < 8) {
      half_bias[place + lane_index()] = -INF;
    }
  }
}
