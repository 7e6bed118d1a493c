// Moves runs of elements between global and shared memory in 16-byte vectors, wherever a run starts and ends.
// A run keeps its phase, that is its place within 16 bytes, so its buffer needs 16 bytes to spare at each end.
#pragma once

#include <klab/copy.cuh>

#include "elements.cuh"

namespace conv {

template <class T> constexpr int PER_VECTOR = 16 / sizeof(T);

// The threads that share a copy.
struct Team {
  int member, size;
};

template <class T> __device__ __forceinline__ int phase_of(const T* element) {
  return reinterpret_cast<unsigned long long>(element) % 16 / sizeof(T);
}

template <class T> __device__ __forceinline__ int whole_vectors(int count) {
  return (count + PER_VECTOR<T> - 1) & -PER_VECTOR<T>;
}

template <class T> __device__ __forceinline__ void copy_vector(T* to, const T* from) {
#if __CUDA_ARCH__ >= 800
  klab::cp_async_16(to, from);
#else
  store(to, load<PER_VECTOR<T>>(from));
#endif
}

// Passes through L1, so it suits what many blocks read.
__device__ __forceinline__ void copy_word(int* to, const int* from) {
#if __CUDA_ARCH__ >= 800
  klab::cp_async_4(to, from);
#else
  *to = *from;
#endif
}

// Starts to copy elements [first, first + count) of a tensor that ends at `span`, and says where `first` will be.
// Their neighbours in the same vectors come along, unless they lie outside the tensor.
template <class T, class Index>
__device__ __forceinline__ T* stage(T* buffer, const T* tensor, Index span, Index first, int count, Team team) {
  constexpr int N = PER_VECTOR<T>;
  const int phase = phase_of(tensor + first), end = phase + count;
  first -= phase;
  int i = team.member * N;
  if (first < 0 || first + end + N > span) {
#pragma unroll 1
    for (; i < end; i += team.size * N) {
      if (first + i >= 0 && first + i + N <= span) copy_vector(buffer + i, tensor + (first + i));
      else store(buffer + i, load_clipped<N>(tensor, first + i, span));
    }
  } else {
    const T* from = klab::computed_once(tensor + (first + i));
#pragma unroll 1
    for (; i < end; i += team.size * N, from += team.size * N) copy_vector(buffer + i, from);
  }
  return buffer + phase;
}

// Ends a group of copies.
__device__ __forceinline__ void commit_staged() {
#if __CUDA_ARCH__ >= 800
  klab::cp_async_commit();
#endif
}

// Waits for the thread's own copies but those of the last Pending groups.
template <int Pending> __device__ __forceinline__ void await_own() {
#if __CUDA_ARCH__ >= 800
  klab::cp_async_wait<Pending>();
#endif
}

// Ends a group, and waits for the whole block's copies but those of the last Pending groups.
template <int Pending = 0> __device__ __forceinline__ void await_staged() {
  commit_staged();
  await_own<Pending>();
  __syncthreads();
}

// Copies a run out of shared memory, where it has the same phase.
template <class T> __device__ __forceinline__ void unstage(T* to, const T* staged, int count, Team team) {
  constexpr int N = PER_VECTOR<T>;
  const int head = min(count, -phase_of(to) & (N - 1)), body = (count - head) & -N;
  T* own = klab::computed_once(to + (head + team.member * N));
#pragma unroll 1
  for (int i = team.member * N; i < body; i += team.size * N, own += team.size * N)
    store(own, load<N>(staged + head + i));
#pragma unroll 1
  for (int end = team.member; end < count - body; end += team.size) {
    const int i = end < head ? end : end + body;
    store(to + i, load<1>(staged + i));
  }
}

}  // namespace conv
