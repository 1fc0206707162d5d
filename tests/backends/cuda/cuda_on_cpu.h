// Runs CUDA C on the CPU, one block at a time. Each CUDA thread is a fiber that runs until it must wait for others.
// Threads start in a scrambled order and run as far ahead as they can, so a missing barrier gives wrong results, and
// one that some threads never reach is reported. Launches are 1-D, and warp functions need the whole warp.
#include <setjmp.h>
#include <ucontext.h>

#include <cfloat>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct Dim { unsigned x; };
static Dim threadIdx, blockIdx, blockDim, gridDim;

namespace fibers {
constexpr unsigned MOST = 256, STACK = 1 << 16, HOST = MOST;
struct Barrier { unsigned arrived, round; };
struct Fiber { void* resume[5]; Barrier* barrier; unsigned round; bool done; };

static Fiber all[MOST + 1];
alignas(64) static char stacks[MOST][STACK];
static Barrier block, warps[MOST / 32];
static std::function<void()> kernel;
static unsigned running = HOST;
static bool stuck;
static const void* host_stack;
static size_t host_size;

// The address sanitizer must be told of each change of stack.
static void leaving(unsigned next) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(nullptr, next == HOST ? host_stack : stacks[next], next == HOST ? host_size : STACK);
#endif
  running = threadIdx.x = next;
}

static void arriving(bool from_host = false) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, from_host ? &host_stack : nullptr, from_host ? &host_size : nullptr);
#endif
}

__attribute__((noinline, no_sanitize_address)) static void jump(void** to) { __builtin_longjmp(to, 1); }

__attribute__((noinline, no_sanitize_address)) static void switch_to(unsigned next) {
  Fiber& self = all[running];
  leaving(next);
  if (!__builtin_setjmp(self.resume)) jump(all[next].resume);
  arriving(running != HOST && !host_size);
}

// Runs another thread that can go on, from the same warp if possible; or the host when there is none.
static void yield() {
  const unsigned from = running == HOST ? blockIdx.x * 37 % blockDim.x : running;
  for (unsigned step = 1; step <= blockDim.x; step++) {
    const unsigned next = (from / 32 + (step - 1) / 32) % (blockDim.x / 32) * 32 + (from + step * 13) % 32;
    const Fiber& fiber = all[next];
    if (!fiber.done && (!fiber.barrier || fiber.barrier->round != fiber.round)) return switch_to(next);
  }
  for (unsigned thread = 0; thread < blockDim.x; thread++) stuck |= !all[thread].done;
  switch_to(HOST);
}

// Returns the number of the barrier's round.
static unsigned wait(Barrier& barrier, unsigned threads) {
  Fiber& self = all[running];
  const unsigned round = barrier.round;
  if (++barrier.arrived == threads) {
    barrier.arrived = 0, barrier.round++;
  } else {
    self.barrier = &barrier, self.round = round;
    yield();
    self.barrier = nullptr;
  }
  return round;
}

static void life() {
  arriving(true);
  for (switch_to(HOST);; yield()) kernel(), all[running].done = true;
}

__attribute__((noinline, no_sanitize_address)) static void create(unsigned thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, STACK};
  makecontext(&context, life, 0);
  leaving(thread);
  if (!__builtin_setjmp(all[HOST].resume)) setcontext(&context);
  arriving();
}

// False if threads wait for others that never come.
static bool run(unsigned blocks, unsigned threads) {
  static bool ready = false;
  for (unsigned thread = 0; !ready && thread < MOST; thread++) create(thread);
  gridDim.x = blocks, blockDim.x = threads, stuck = false, host_size = 0;
  for (unsigned left = blocks; left-- && !stuck;) {
    blockIdx.x = left, block = {};
    for (Barrier& warp : warps) warp = {};
    for (unsigned thread = 0; thread < threads; thread++) all[thread].done = false, all[thread].barrier = nullptr;
    yield();
  }
  return ready = !stuck;
}

// Every lane's value. Rounds take turns in two buffers, so one wait is enough.
template <class V>
static const unsigned long long* exchange(V value) {
  static unsigned long long lanes[2][MOST];
  const unsigned warp = running / 32;
  unsigned long long* own = lanes[warps[warp].round % 2];
  own[running] = 0;
  memcpy(own + running, &value, sizeof value);
  wait(warps[warp], 32);
  return own + 32 * warp;
}

// Arguments come as an array of pointers to them, as they do to the CUDA driver.
template <class... A, size_t... I>
static void call(void (*function)(A...), void** arguments, std::index_sequence<I...>) {
  function(*(A*)arguments[I]...);
}

template <class... A>
static bool launch(void (*function)(A...), unsigned blocks, unsigned threads, void** arguments) {
  kernel = [=] { call(function, arguments, std::index_sequence_for<A...>()); };
  return run(blocks, threads);
}
}  // namespace fibers

#define LAUNCHER(name) \
  extern "C" bool launch_##name(unsigned blocks, unsigned threads, void** arguments) { \
    return fibers::launch(name, blocks, threads, arguments); \
  }

static inline void __syncthreads() { fibers::wait(fibers::block, blockDim.x); }
static inline void __syncwarp() { fibers::exchange(0); }

static inline int __syncthreads_or(int vote) {
  static int votes;
  votes = 0, __syncthreads();
  votes |= vote, __syncthreads();
  const int result = votes;
  return __syncthreads(), result;
}

template <class V>
V __shfl_sync(unsigned, V value, int lane) {
  memcpy(&value, fibers::exchange(value) + lane, sizeof value);
  return value;
}
template <class V>
V __shfl_xor_sync(unsigned mask, V value, int flip) { return __shfl_sync(mask, value, threadIdx.x % 32 ^ flip); }
template <class V>
V __shfl_up_sync(unsigned mask, V value, int step) {
  const int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane < step ? lane : lane - step);
}

static inline unsigned __ballot_sync(unsigned, bool vote) {
  const unsigned long long* lanes = fibers::exchange(vote);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; lane++) votes |= (unsigned)lanes[lane] << lane;
  return votes;
}

template <class V> V atomicAdd(V* at, V value) { return std::exchange(*at, *at + value); }
template <class V> V atomicMax(V* at, V value) { return std::exchange(*at, value > *at ? value : *at); }
template <class V> V __ldg(const V* at) { return *at; }

struct alignas(16) float4 { float x, y, z, w; };
static inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
static inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
static inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
static inline int __clz(unsigned bits) { return __builtin_clz(bits); }
static inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }

// As CuPy compiles it, with denormals flushed.
static inline float flushed(float value) { return fabsf(value) < FLT_MIN ? 0.0f : value; }
#define fmaf(a, b, c) flushed(__builtin_fmaf(flushed(a), flushed(b), flushed(c)))
