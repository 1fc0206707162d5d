// As much of CUDA's half type as CuPy needs.
#pragma once

struct __half_raw {
  unsigned short x;
};

struct half {
  _Float16 value;

  half() = default;
  template <class V>
  half(V number) : value((_Float16)number) {}
  half(__half_raw raw) : value(__builtin_bit_cast(_Float16, raw)) {}
  operator float() const { return value; }
  operator __half_raw() const { return __builtin_bit_cast(__half_raw, value); }
};

typedef half __half;

inline unsigned short __half_as_ushort(half number) { return __builtin_bit_cast(unsigned short, number.value); }
inline half __ushort_as_half(unsigned short bits) { return half(__half_raw{bits}); }
