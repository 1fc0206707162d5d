"""The stand-in catches the faults that it is there to catch."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("stand_in")

SOURCE = r"""
extern "C" __global__ void reverse(float* values, bool barrier) {
  __shared__ float held[128];
  held[threadIdx.x] = values[threadIdx.x];
  if (barrier) __syncthreads();
  values[threadIdx.x] = held[127 - threadIdx.x];
}

template <int SIZE>
__device__ float swap_with_shared(float value) {
  __shared__ float held[SIZE];
  const float before = held[threadIdx.x];
  held[threadIdx.x] = value;
  return before;
}

extern "C" __global__ void leftovers(float* found) {
  extern __shared__ __align__(16) float dynamic[];
  found[2 * blockIdx.x] = swap_with_shared<4>(1);
  found[2 * blockIdx.x + 1] = dynamic[0];
  dynamic[0] = 1;
}

extern "C" __global__ void stuck() {
  if (threadIdx.x) __syncthreads();
  else __syncwarp();
}

extern "C" __global__ void vote(int* found) {
  found[0] = __syncthreads_count(threadIdx.x % 3 == 0);
  found[1] = __syncthreads_or(threadIdx.x == 70);
  found[2] = __syncthreads_and(threadIdx.x != 70);
  atomicOr(found + 3, __any_sync(~0u, threadIdx.x == 70) << threadIdx.x / 32);
  atomicOr(found + 4, __all_sync(~0u, threadIdx.x != 70) << threadIdx.x / 32);
}

extern "C" __global__ void read_one(float* values, int place, int index) {
  __shared__ float fixed[8];
  extern __shared__ float dynamic[];
  const float* places[] = {values, fixed, dynamic};
  values[0] = places[place][index];
}
"""


@pytest.fixture
def kernel(cupy):
    return cupy.RawModule(code=SOURCE).get_function


@pytest.mark.parametrize("barrier", [True, False])
def test_a_missing_barrier_gives_a_wrong_result(cupy, kernel, barrier):
    values = cupy.asarray(np.arange(128, dtype=np.float32))
    kernel("reverse")((1,), (128,), (values, barrier))
    assert np.array_equal(values.get(), np.arange(128)[::-1]) == barrier


def test_no_block_sees_the_shared_memory_of_another(cupy, kernel):
    found = cupy.zeros(6, np.float32)
    kernel("leftovers")((3,), (1,), (found,), shared_mem=4)
    assert np.isnan(found.get()).all()


def test_fresh_memory_is_poisoned(cupy):
    with cupy.cuda.using_allocator(None):
        assert np.isnan(cupy.empty(9).get()).all()


def test_a_barrier_that_cannot_open_is_an_error(cupy, kernel, capfd):
    kernel("stuck")((1,), (32,), ())
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="LaunchFailure"):
        cupy.cuda.Device().synchronize()
    assert "threads of stuck wait at a barrier" in capfd.readouterr().err


def test_votes(cupy, kernel):
    found = cupy.zeros(5, np.int32)
    kernel("vote")((1,), (96,), (found,))
    assert found.get().tolist() == [32, 1, 0, 0b100, 0b011]


def test_large_shared_memory_must_be_asked_for(cupy, kernel):
    leftovers = kernel("leftovers")
    found = cupy.zeros(2, np.float32)
    most = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
    with pytest.raises(cupy.cuda.driver.CUDADriverError, match="limits"):
        leftovers((1,), (1,), (found,), shared_mem=most)
    with pytest.raises(cupy.cuda.driver.CUDADriverError, match="limits"):
        leftovers.max_dynamic_shared_size_bytes = most + 1
    leftovers.max_dynamic_shared_size_bytes = most
    leftovers((1,), (1,), (found,), shared_mem=most)
    assert np.isnan(found.get()).all()


def test_a_pointer_to_another_card_is_refused(cupy, kernel):
    with cupy.cuda.Device(1):
        values = cupy.zeros(128, np.float32)
    with pytest.raises(cupy.cuda.driver.CUDADriverError, match="not on this card"):
        kernel("reverse")((1,), (128,), (values.data, True))


def test_a_missing_wait_reads_old_values(cupy):
    values = cupy.asarray(np.ones(4))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        values.data.memset_async(0, values.nbytes, stream)
    assert values.get().all()
    stream.synchronize()
    assert not values.get().any()


def test_a_card_can_be_made_small(cupy, stand_in):
    free, total = cupy.cuda.runtime.memGetInfo()
    stand_in.card_bytes.value = total - free + 1000
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match="out of memory"):
        cupy.cuda.Memory(1001)
    assert cupy.cuda.Memory(1000).size == 1000


READ_LAST_AND_NEXT = """
import sys, cupy, numpy
read_one = cupy.RawKernel(sys.stdin.read(), "read_one")
for index in (7, 8):
    values = cupy.zeros(8, "float32")
    read_one((1,), (1,), (values, numpy.int32(sys.argv[1]), numpy.int32(index)), shared_mem=32)
    values.get()
    print(index, flush=True)
"""


@pytest.mark.parametrize("place", range(3), ids=["global", "shared", "dynamic shared"])
def test_the_sanitizer_stops_a_read_just_past_the_end(place):
    command = [Path(__file__).with_name("run"), sys.executable, "-c", READ_LAST_AND_NEXT, str(place)]
    environment = os.environ | {"STAND_IN_SANITIZE": "1"}
    result = subprocess.run(command, input=SOURCE, env=environment, capture_output=True, text=True, check=False)
    assert result.stdout == "7\n", result.stderr
    assert "ERROR: AddressSanitizer" in result.stderr
    assert "read_one" in result.stderr
