// A stand-in for libcuda.so.1, and for the CUDA runtime: `stand_in_cudaNAME` takes the place of `cudaNAME`.
#pragma once

#include <cstddef>
#include <functional>
#include <mutex>

#include "driver.h"

#define RUNTIME(name, ...) extern "C" int stand_in_cuda##name(__VA_ARGS__)
#define LOCKED std::lock_guard<std::recursive_mutex> guard(driver_lock)

// The numbers of cudaError_t.
enum Status {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  INVALID_DEVICE = 101,
  NOT_READY = 600,
  LAUNCH_FAILED = 719,
};

constexpr int CARDS = 2;
constexpr int CUDA_RELEASE = 13000;
constexpr unsigned WARP = 32;
constexpr unsigned MOST_THREADS = 1024;
constexpr unsigned DEFAULT_SHARED_BYTES = 48 << 10;
constexpr unsigned MOST_SHARED_BYTES = 227 << 10;

// driver.py has the same fields.
struct Counters {
  long long launches;
  long long waits;
  long long uploaded_bytes;
  long long downloaded_bytes;
};

// cards.cpp
extern "C" Counters counters;
extern "C" long long card_bytes;
extern std::recursive_mutex driver_lock;
extern thread_local int current_card;

// memory.cpp
bool on_current_card(const void* pointer);
void poison(void* begin, size_t bytes);

// streams.cpp
struct Stream;
using Work = std::function<void()>;
int card_of(Stream* stream);
void enqueue(Stream* stream, Work work);
void finish_all_streams();
Status wait_for(Stream* stream);
void fail_next_wait();

// blocks.cpp. False if threads wait for others that never come.
bool run_grid(const KernelEntry& kernel, void** arguments, Dimensions grid, Dimensions block, unsigned shared_bytes);
