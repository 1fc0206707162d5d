// What CuPy's own kernels include. It is compiled once, beforehand.
#include "cuda_on_cpu.h"

#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
#include <cupy/atomics.cuh>
#include <cupy/math_constants.h>
