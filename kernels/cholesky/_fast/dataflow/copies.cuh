// Brings two published tiles into a stage of shared memory: by bulk copies if WGMMA is defined, or else by cp.async.
// The steps of a block are counted from 0, and at most two are under way.
#pragma once

#include "../tiles/product.cuh"

struct Stage {
  Operand row, column;
};

#ifdef WGMMA
#include <klab/bulk_store.cuh>
#include <klab/pipeline.cuh>
#include <klab/sync.cuh>

struct Copies {
  unsigned long long arrived[2];

  // The block calls this, and then passes a barrier.
  __device__ __forceinline__ void start() {
    if (threadIdx.x != 32) return;
    klab::mbarrier_init(arrived, 2), klab::mbarrier_init(arrived + 1, 2);
    klab::fence_async_proxy();
  }

  // Between a thread's seeing that a tile is published and its ordering it.
  __device__ __forceinline__ static void acknowledge() { klab::fence_bulk_global(); }

  // Thread 0 must have seen `column` published, and thread 1 `row`.
  __device__ __forceinline__ void order(int step, Stage& stage, const Operand& row, const Operand& column) {
    if (threadIdx.x >= 2) return;
    klab::bulk_copy(threadIdx.x ? stage.row : stage.column, threadIdx.x ? row : column, sizeof(Operand),
                    arrived + (step & 1));
  }

  // A step has arrived after these two, with a barrier between them.
  __device__ __forceinline__ void await_own() {}
  __device__ __forceinline__ void await_all(int step) { klab::mbarrier_wait(arrived + (step & 1), step >> 1); }
};

#else

struct Copies {
  __device__ __forceinline__ void start() {}
  __device__ __forceinline__ static void acknowledge() {}

  __device__ __forceinline__ void order(int, Stage& stage, const Operand& row, const Operand& column) {
    copy(stage.row, row);
    copy(stage.column, column);
    klab::cp_async_commit();
  }

  __device__ __forceinline__ void await_own() { klab::cp_async_wait<0>(); }
  __device__ __forceinline__ void await_all(int) {}

  __device__ __forceinline__ static void copy(Operand& to, const Operand& published) {
    constexpr int PIECES = sizeof(Operand) / sizeof(uint4);
    const uint4* from = klab::computed_once(published[0][0] + threadIdx.x);
#pragma unroll
    for (int piece = 0; piece < PIECES; piece += THREADS)
      klab::cp_async_16(to[0][0] + threadIdx.x + piece, from + piece);
  }
};

#endif
