// Runs a grid, one block at a time. Each CUDA thread is a fibre that runs until it must wait for others. Threads
// start in a scrambled order and warps run as far ahead as they can, so a missing barrier gives wrong results.
#include <algorithm>
#include <utility>

#include "stand_in.h"

constexpr size_t STACK_BYTES = 1 << 16;
constexpr unsigned HOST = MOST_THREADS;  // the number of the fibre that launches

Dimensions threadIdx, blockIdx, blockDim, gridDim;
unsigned running_thread;
alignas(1024) char dynamic_shared_memory[MOST_SHARED_BYTES];

// Null unless the address sanitizer is loaded.
extern "C" __attribute__((weak)) void __asan_poison_memory_region(void* begin, size_t bytes);
extern "C" __attribute__((weak)) void __asan_unpoison_memory_region(void* begin, size_t bytes);

// Saves the six registers that a call preserves and the stack pointer, and goes on with another stack.
extern "C" void switch_stacks(void** saved, void* next);
constexpr int SAVED_REGISTERS = 6;
asm(R"(
  .text
switch_stacks:
  push %rbp
  push %rbx
  push %r12
  push %r13
  push %r14
  push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15
  pop %r14
  pop %r13
  pop %r12
  pop %rbx
  pop %rbp
  ret
)");

namespace {

struct Fibre {
  void* stack_pointer;
  Dimensions index;
};

template <unsigned SIZE>
struct ThreadList {
  unsigned count = 0;
  unsigned threads[SIZE];

  void push(unsigned thread) { threads[count++] = thread; }
  unsigned pop() { return threads[--count]; }
};

alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
Fibre fibres[MOST_THREADS + 1];
ThreadList<MOST_THREADS> ready;
void (*kernel_call)(void**);
void** kernel_arguments;

// Goes on with the thread that became ready last, or with the host if there is none.
void yield() {
  Fibre& self = fibres[running_thread];
  running_thread = ready.count ? ready.pop() : HOST;
  threadIdx = fibres[running_thread].index;
  switch_stacks(&self.stack_pointer, fibres[running_thread].stack_pointer);
}

// As on a card, a barrier does not wait for threads that have returned.
template <unsigned SIZE>
struct Barrier {
  unsigned alive = 0;
  unsigned round = 0;
  ThreadList<SIZE> waiting;

  void reset(unsigned threads) {
    alive = threads;
    waiting.count = 0;
  }

  void open() {
    std::copy_n(waiting.threads, waiting.count, ready.threads + ready.count);
    ready.count += std::exchange(waiting.count, 0);
    round++;
  }

  void wait() {
    if (waiting.count + 1 == alive) return open();
    waiting.push(running_thread);
    yield();
  }

  void leave() {
    if (--alive == waiting.count) open();
  }
};

Barrier<MOST_THREADS> block_barrier;
Barrier<WARP> warp_barriers[MOST_THREADS / WARP];

void thread_main() {
  kernel_call(kernel_arguments);
  block_barrier.leave();
  warp_barriers[running_thread / WARP].leave();
  yield();
}

Dimensions unravel(size_t number, Dimensions shape) {
  return {unsigned(number % shape.x), unsigned(number / shape.x % shape.y), unsigned(number / shape.x / shape.y)};
}

void start_thread(unsigned thread) {
  char* top = stacks[thread] + STACK_BYTES - thread % 64 * 64;  // staggered, or all would share a set of the cache
  void** return_address = (void**)top - 2;
  *return_address = (void*)thread_main;
  fibres[thread].stack_pointer = return_address - SAVED_REGISTERS;
  ready.push(thread);
}

bool run_on_fibres(unsigned threads, size_t block) {
  const unsigned warps = (threads + WARP - 1) / WARP;
  block_barrier.reset(threads);
  for (unsigned turn = 0; turn < warps; turn++) {
    const unsigned warp = (turn + block + warps / 2) % warps;
    warp_barriers[warp].reset(std::min(WARP, threads - warp * WARP));
    for (unsigned step = 0; step < WARP; step++) {
      const unsigned thread = warp * WARP + (13 * step + 5 * block) % WARP;
      if (thread < threads) start_thread(thread);
    }
  }
  running_thread = HOST;
  yield();
  return block_barrier.alive == 0;
}

void run_in_turn(unsigned threads) {
  for (running_thread = threads; running_thread--;) {
    threadIdx = fibres[running_thread].index;
    kernel_call(kernel_arguments);
  }
}

}  // namespace

// Rounds take turns in two buffers, here and below, so that one wait is enough.
int block_vote(bool vote) {
  static int buffers[2];
  int& votes = buffers[block_barrier.round % 2];
  if (!block_barrier.waiting.count) votes = 0;
  votes += vote;
  block_barrier.wait();
  return votes;
}

const unsigned long long* warp_exchange(unsigned long long value) {
  static unsigned long long buffers[MOST_THREADS / WARP][2][WARP];
  Barrier<WARP>& barrier = warp_barriers[running_thread / WARP];
  unsigned long long* lanes = buffers[running_thread / WARP][barrier.round % 2];
  if (!barrier.waiting.count) std::fill_n(lanes, WARP, 0);
  lanes[running_thread % WARP] = value;
  barrier.wait();
  return lanes;
}

bool run_grid(const KernelEntry& kernel, void** arguments, Dimensions grid, Dimensions block, unsigned shared_bytes) {
  gridDim = grid;
  blockDim = block;
  kernel_call = kernel.call;
  kernel_arguments = arguments;
  const unsigned threads = block.x * block.y * block.z;
  for (unsigned thread = 0; thread < threads; thread++) fibres[thread].index = unravel(thread, block);
  if (__asan_poison_memory_region) {
    __asan_poison_memory_region(dynamic_shared_memory, MOST_SHARED_BYTES);
    __asan_unpoison_memory_region(dynamic_shared_memory, shared_bytes);
  }
  for (size_t number = (size_t)grid.x * grid.y * grid.z; number--;) {
    blockIdx = unravel(number, grid);
    poison(kernel.shared_begin, kernel.shared_end - kernel.shared_begin);
    poison(dynamic_shared_memory, shared_bytes);
    if (!kernel.cooperative) {
      run_in_turn(threads);
    } else if (!run_on_fibres(threads, number)) {
      return false;
    }
  }
  return true;
}
