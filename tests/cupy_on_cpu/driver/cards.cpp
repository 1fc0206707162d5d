// The cards, which have an H100's limits.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>

#include "stand_in.h"

static long long memory_of_a_card() {
  const char* chosen = getenv("STAND_IN_CARD_BYTES");
  return chosen ? atoll(chosen) : 4LL << 30;
}

Counters counters;
long long card_bytes = memory_of_a_card();
std::recursive_mutex driver_lock;
thread_local int current_card = 0;

static int attribute(cudaDeviceAttr which) {
  switch (which) {
    case cudaDevAttrComputeCapabilityMajor: return 9;
    case cudaDevAttrMultiProcessorCount: return 132;
    case cudaDevAttrWarpSize: return WARP;
    case cudaDevAttrMaxThreadsPerBlock: return MOST_THREADS;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2 * MOST_THREADS;
    case cudaDevAttrMaxSharedMemoryPerBlock: return DEFAULT_SHARED_BYTES;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return MOST_SHARED_BYTES;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return MOST_SHARED_BYTES + 1024;
    case cudaDevAttrL2CacheSize: return 50 << 20;
    default: return 0;
  }
}

RUNTIME(DeviceGetAttribute, int* value, cudaDeviceAttr which, int) {
  *value = attribute(which);
  return SUCCESS;
}

RUNTIME(GetDeviceProperties, cudaDeviceProp* properties, int) {
  *properties = {};
  strcpy(properties->name, "CPU stand-in");
  properties->totalGlobalMem = card_bytes;
  properties->major = attribute(cudaDevAttrComputeCapabilityMajor);
  properties->multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
  properties->warpSize = WARP;
  properties->maxThreadsPerBlock = MOST_THREADS;
  properties->sharedMemPerBlock = DEFAULT_SHARED_BYTES;
  properties->sharedMemPerBlockOptin = MOST_SHARED_BYTES;
  return SUCCESS;
}

RUNTIME(GetDeviceCount, int* count) {
  *count = CARDS;
  return SUCCESS;
}

RUNTIME(GetDevice, int* card) {
  *card = current_card;
  return SUCCESS;
}

RUNTIME(SetDevice, int card) {
  if (card < 0 || card >= CARDS) return INVALID_DEVICE;
  current_card = card;
  return SUCCESS;
}

RUNTIME(DeviceCanAccessPeer, int* can, int, int) {
  *can = false;
  return SUCCESS;
}

RUNTIME(GetLastError) { return SUCCESS; }

RUNTIME(DriverGetVersion, int* version) {
  *version = CUDA_RELEASE;
  return SUCCESS;
}

extern "C" int cuDriverGetVersion(int* version) { return stand_in_cudaDriverGetVersion(version); }
