// ENTRY exports a kernel to the driver, which has its arguments only as an array of pointers to them.
#pragma once

#include <type_traits>
#include <utility>

#include "driver.h"

// The linker's bounds of the uninitialised static variables. In a module, those are its shared memory.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

template <auto kernel>
struct Caller;

template <class... A, void (*kernel)(A...)>
struct Caller<kernel> {
  static constexpr KernelParameter parameters[] = {{sizeof(A), std::is_pointer_v<A>}..., {0, false}};

  template <size_t... I>
  static void unpack(void** arguments, std::index_sequence<I...>) {
    kernel(*(A*)arguments[I]...);
  }

  static void call(void** arguments) { unpack(arguments, std::index_sequence_for<A...>()); }
};

#define ENTRY(name, cooperative, ...)           \
  extern "C" const KernelEntry entry_##name = { \
      Caller<__VA_ARGS__>::call, Caller<__VA_ARGS__>::parameters, cooperative, __bss_start, _end};
