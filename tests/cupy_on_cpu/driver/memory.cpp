// Memory of the cards, pinned memory, and copies.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "stand_in.h"

constexpr int PINNED = -1;
constexpr size_t ALIGNMENT = 512;

struct Allocation {
  size_t bytes;
  int card;  // or PINNED
};

static auto& allocations = *new std::map<const char*, Allocation>;  // CuPy still frees while the process exits
static long long used_bytes[CARDS];

// Null for pageable host memory. An empty view may point just past its allocation.
static const Allocation* allocation_of(const void* pointer) {
  auto next = allocations.upper_bound((const char*)pointer);
  if (next == allocations.begin()) return nullptr;
  const auto& [begin, allocation] = *std::prev(next);
  return pointer <= begin + allocation.bytes ? &allocation : nullptr;
}

static bool on_a_card(const Allocation* allocation) { return allocation && allocation->card != PINNED; }

bool on_current_card(const void* pointer) {
  const Allocation* allocation = allocation_of(pointer);
  return allocation && allocation->card == current_card;
}

// The pattern is a NaN in floats of every width, and far out of range as an index. Unlike memset, the instruction
// may cross the gaps that the address sanitizer keeps between variables.
void poison(void* begin, size_t bytes) {
  size_t words = bytes / 2;
  asm volatile("rep stosw" : "+D"(begin), "+c"(words) : "a"(0x7fff) : "memory");
}

static Status allocate(void** pointer, size_t bytes, int card) {
  LOCKED;
  if (card != PINNED && used_bytes[card] + (long long)bytes > card_bytes) return OUT_OF_MEMORY;
  if (posix_memalign(pointer, ALIGNMENT, bytes)) return OUT_OF_MEMORY;
  allocations[(char*)*pointer] = {bytes, card};
  if (card != PINNED) {
    used_bytes[card] += bytes;
    poison(*pointer, bytes);
  }
  return SUCCESS;
}

static Status release(void* pointer) {
  LOCKED;
  if (!pointer) return SUCCESS;
  finish_all_streams();
  const auto entry = allocations.extract((char*)pointer);
  if (!entry) return INVALID_VALUE;
  if (entry.mapped().card != PINNED) used_bytes[entry.mapped().card] -= entry.mapped().bytes;
  free(pointer);
  return SUCCESS;
}

RUNTIME(Malloc, void** pointer, size_t bytes) { return allocate(pointer, bytes, current_card); }
RUNTIME(HostAlloc, void** pointer, size_t bytes, unsigned) { return allocate(pointer, bytes, PINNED); }
RUNTIME(Free, void* pointer) { return release(pointer); }
RUNTIME(FreeHost, void* pointer) { return release(pointer); }

RUNTIME(MemGetInfo, size_t* free_bytes, size_t* total_bytes) {
  LOCKED;
  *free_bytes = std::max(card_bytes - used_bytes[current_card], 0LL);
  *total_bytes = card_bytes;
  return SUCCESS;
}

RUNTIME(PointerGetAttributes, cudaPointerAttributes* attributes, void* pointer) {
  LOCKED;
  const Allocation* allocation = allocation_of(pointer);
  *attributes = {};
  if (on_a_card(allocation)) {
    attributes->type = cudaMemoryTypeDevice;
    attributes->device = allocation->card;
  } else {
    attributes->type = allocation ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
    attributes->hostPointer = pointer;
  }
  attributes->devicePointer = allocation ? pointer : nullptr;
  return SUCCESS;
}

// As in CUDA, pageable memory is read at once, and a copy into it waits.
RUNTIME(MemcpyAsync, void* to, const void* from, size_t bytes, int, Stream* stream) {
  LOCKED;
  const Allocation* target = allocation_of(to);
  const Allocation* source = allocation_of(from);
  if (!on_a_card(source)) counters.uploaded_bytes += bytes;
  if (!on_a_card(target)) counters.downloaded_bytes += bytes;
  if (source) {
    enqueue(stream, [=] { memmove(to, from, bytes); });
  } else {
    enqueue(stream, [to, staged = std::string((const char*)from, bytes)] { staged.copy((char*)to, staged.size()); });
  }
  return target ? SUCCESS : wait_for(stream);
}

RUNTIME(Memcpy, void* to, const void* from, size_t bytes, int kind) {
  const int status = stand_in_cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return status == SUCCESS ? wait_for(nullptr) : status;
}

RUNTIME(MemcpyPeerAsync, void* to, int, const void* from, int, size_t bytes, Stream* stream) {
  return stand_in_cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}

RUNTIME(MemcpyPeer, void* to, int, const void* from, int, size_t bytes) {
  finish_all_streams();
  memcpy(to, from, bytes);
  return SUCCESS;
}

RUNTIME(MemsetAsync, void* pointer, int value, size_t bytes, Stream* stream) {
  enqueue(stream, [=] { memset(pointer, value, bytes); });
  return SUCCESS;
}

RUNTIME(Memset, void* pointer, int value, size_t bytes) {
  return stand_in_cudaMemsetAsync(pointer, value, bytes, nullptr);
}
