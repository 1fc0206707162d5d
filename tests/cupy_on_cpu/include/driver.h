// What the driver and a compiled module know of each other.
#pragma once

struct Dimensions {
  unsigned x, y, z;
};

struct KernelParameter {
  unsigned size;
  bool pointer;
};

// A module exports one of these for each kernel, as `entry_NAME`.
struct KernelEntry {
  void (*call)(void** arguments);
  const KernelParameter* parameters;  // up to one of size 0
  bool cooperative;                   // whether threads may wait for each other
  char* shared_begin;                 // all static shared memory of the module
  char* shared_end;
};

extern "C" {
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;
extern char dynamic_shared_memory[];
extern unsigned running_thread;  // counted through the block

// Waits for the block. Returns how many of its threads voted true.
int block_vote(bool vote);

// Waits for the warp. Returns the values of its 32 lanes.
const unsigned long long* warp_exchange(unsigned long long value);
}
