// Modules, which are shared libraries that g++ built, and the checked launch of their kernels.
#include <cuda.h>
#include <dlfcn.h>

#include <climits>
#include <cstdio>
#include <map>
#include <string>
#include <vector>

#include "stand_in.h"

struct CUfunc_st {
  const KernelEntry* entry;
  std::string name;
  int card;
  unsigned most_shared_bytes = DEFAULT_SHARED_BYTES;
};

struct CUmod_st {
  void* library;
  int card;
  std::map<std::string, CUfunc_st> functions;
};

CUresult cuGetErrorString(CUresult status, const char** text) {
  switch (status) {
    case CUDA_ERROR_INVALID_VALUE: *text = "a size is outside the card's limits"; break;
    case CUDA_ERROR_INVALID_IMAGE: *text = "the module does not load"; break;
    case CUDA_ERROR_INVALID_HANDLE: *text = "the kernel or the stream belongs to another card"; break;
    case CUDA_ERROR_NOT_FOUND: *text = "the module has no such kernel"; break;
    case CUDA_ERROR_ILLEGAL_ADDRESS: *text = "a pointer is not on this card"; break;
    default: *text = "unknown error";
  }
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult, const char** name) {
  *name = "STAND_IN_ERROR";
  return CUDA_SUCCESS;
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  if (!library) {
    fprintf(stderr, "%s\n", dlerror());
    return CUDA_ERROR_INVALID_IMAGE;
  }
  *module = new CUmod_st{library, current_card};
  return CUDA_SUCCESS;
}

// It stays loaded, since queued work may still need it.
CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  LOCKED;
  const auto* entry = (const KernelEntry*)dlsym(module->library, (std::string("entry_") + name).c_str());
  if (!entry) return CUDA_ERROR_NOT_FOUND;
  *function = &module->functions.try_emplace(name, CUfunc_st{entry, name, module->card}).first->second;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction function) {
  switch (which) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = MOST_THREADS; break;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: *value = function->most_shared_bytes; break;
    default: *value = 0;
  }
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
  if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
  if ((unsigned)value > MOST_SHARED_BYTES) return CUDA_ERROR_INVALID_VALUE;
  function->most_shared_bytes = value;
  return CUDA_SUCCESS;
}

static bool within(unsigned value, unsigned most) { return value >= 1 && value <= most; }

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream handle, void** arguments,
                        void**) {
  LOCKED;
  Stream* stream = (Stream*)handle;
  if (!within(grid_x, INT_MAX) || !within(grid_y, USHRT_MAX) || !within(grid_z, USHRT_MAX) ||
      !within(block_x * block_y * block_z, MOST_THREADS) || shared_bytes > function->most_shared_bytes) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (function->card != current_card || card_of(stream) != current_card) return CUDA_ERROR_INVALID_HANDLE;

  std::vector<std::string> values;  // the caller's may be gone when the kernel runs
  for (const KernelParameter* parameter = function->entry->parameters; parameter->size; parameter++) {
    const void* argument = *arguments++;
    const void* pointer = parameter->pointer ? *(void* const*)argument : nullptr;
    if (pointer && !on_current_card(pointer)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    values.emplace_back((const char*)argument, parameter->size);
  }

  counters.launches++;
  const Dimensions grid = {grid_x, grid_y, grid_z};
  const Dimensions block = {block_x, block_y, block_z};
  enqueue(stream, [=]() mutable {
    std::vector<void*> pointers;
    for (std::string& value : values) pointers.push_back(value.data());
    if (!run_grid(*function->entry, pointers.data(), grid, block, shared_bytes)) {
      fprintf(stderr, "threads of %s wait at a barrier that others never reach\n", function->name.c_str());
      fail_next_wait();
    }
  });
  return CUDA_SUCCESS;
}
