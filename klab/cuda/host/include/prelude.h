// What NVRTC gives every source without an #include, for the host compiler.
// __shared__, __launch_bounds__ and __cluster_dims__ are left to translate.py.
#pragma once

#define KLAB_HOST 1
#define __CUDACC__ 1

// Inline, so that the other kernels of a file are not compiled.
#define __global__ inline
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __maxnreg__(count)
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
// A host compiler would take it as leave to keep values across a barrier.
#define __restrict__
#define __builtin_assume(condition) ((void)0)
#define __builtin_assume_aligned(pointer, ...) ((void*)(pointer))

#include "runtime.h"

#define threadIdx (klab::host::thread_index())
#define blockIdx (klab::host::block_index())
#define blockDim (klab::host::block_size())
#define gridDim (klab::host::grid_size())
constexpr int warpSize = 32;

#include "vector_types.h"
#include "arithmetic.h"
#include "narrow_bits.h"
#include "collectives.h"
#include "memory_access.h"

#define NULL __null
#define assert(condition) ((condition) ? (void)0 : klab::host::trap("failed assert(" #condition ")"))
extern "C" int printf(const char*, ...);
[[noreturn]] __forceinline__ void __trap() { klab::host::trap("called __trap()"); }
__forceinline__ void __nanosleep(unsigned) { klab::host::pause(); }
__forceinline__ long long clock64() { return klab::host::tick(); }
__forceinline__ long clock() { return klab::host::tick(); }

namespace klab::host {

template <class Variable> Variable& static_shared(size_t alignment) {
  return *static_cast<Variable*>(allocate_shared(sizeof(Variable), alignment));
}

template <class Element> Element* dynamic_shared_of(Element (*)[1]) {
  return static_cast<Element*>(dynamic_shared());
}

template <class... Types> void call(void (*kernel)(Types...), const Bits* slot) {
  struct Call {
    Call(void (*kernel)(Types...), Types... arguments) { kernel(arguments...); }
  };
  Call{kernel, *reinterpret_cast<const Types*>(slot++)...};  // braces evaluate left to right
}

template <class... Rest> constexpr unsigned first_of(unsigned first, Rest...) { return first; }

}  // namespace klab::host
