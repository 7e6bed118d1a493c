// How a block of dataflow.cu waits for the tiles that it needs, and brings them into shared memory one step ahead.
#pragma once

#include <klab/trace.cuh>

#include "../tiles/corner.cuh"
#include "../tiles/input.cuh"
#include "copies.cuh"

union Workspace {
  Stage stages[2];
  struct {
    Operand operand;
    Corner corner;  // where the last product reads nothing
    Square below, diagonal;
  } last;
};

struct Shared {
  Scales scales;
  Copies copies;
  int task, ready[2];
};

// What the blocks of one matrix share. Row i of its tiles has one counter: how many of them are published,
// where a corner counts as soon as it is cleared.
struct Published {
  Corner* corners;
  Planes planes;
  int* progress;
};

// A block's place. The launch has factored nothing to the left of tile column `first`.
struct Task {
  Input a, original_diagonal;
  float* l;
  Published published;
  Workspace& workspace;
  Shared& shared;
  int i, j, first;
};

// Tile (i, j) takes steps k < j, which multiply tiles (i, k) and (j, k), and then needs corner j.
struct Steps : Task {
  int polled;  // in the first warp, the last poll's answer
  int ready;   // the last that all threads know; the steps before it, up to the present one, have been fetched

  __device__ __forceinline__ Stage& stage(int k) const { return workspace.stages[(j - k) & 1]; }

  // The first step whose tiles are not known to be published, or j + 1 once the corner is cleared too.
  // Call it from the first warp.
  __device__ __forceinline__ int poll() const {
    const int count = threadIdx.x < 2 ? klab::load_acquire(published.progress + (threadIdx.x ? i : j)) : 0;
    Copies::acknowledge();
    const int in_row_i = __shfl_sync(ALL_LANES, count, 1);
    return min(uniform(count), in_row_i < j ? in_row_i : j + 1);
  }

  __device__ __forceinline__ bool can_fetch(int k) const { return k < min(ready, j); }

  __device__ __forceinline__ void fetch(int k) const {
    shared.copies.order(k - first, stage(k), published.planes.tile(i, k), published.planes.tile(j, k));
  }

  // Fetches the first step's tiles if they are published. It is a barrier.
  __device__ __forceinline__ void start() {
    if (threadIdx.x < 32) polled = poll();
    if (threadIdx.x == 0) shared.ready[~first & 1] = polled;
    if (Read::READ != Read::pairs) hand_to_product();  // copies will overwrite what `arrange` wrote
    __syncthreads();
    ready = uniform(shared.ready[~first & 1]);
    if (can_fetch(first)) fetch(first);
  }

  __device__ __forceinline__ void await_publication(int k) {
    KLAB_WAIT("tiles", k);
    if (threadIdx.x < 32)
      while ((polled = poll()) <= k) continue;
    __syncthreads();
  }

  // Returns once step k's tiles are in shared memory. If step k + 1's are published, they are on their way.
  __device__ __forceinline__ void begin(int k) {
    if (ready <= k) await_publication(k), fetch(k);
    KLAB_WAIT("copies", k);
    if (ready <= k + 1) {
      if (threadIdx.x < 32 && polled <= k + 1) polled = poll();
      if (threadIdx.x == 0) shared.ready[k & 1] = polled;
    }
    shared.copies.await_own();
    __syncthreads();
    if (ready <= k + 1) ready = uniform(shared.ready[k & 1]);
    if (can_fetch(k + 1)) fetch(k + 1);
    shared.copies.await_all(k - first);
  }

  // Calls `multiply(stage)` for each step, and returns what will bring in the corner.
  template <class Multiply> __device__ __forceinline__ CornerReceiver take_all(Multiply multiply) {
    CornerReceiver receiver(published.corners[j], workspace.last.corner);
    for (int k = first; k < j; ++k) {
      begin(k);
      if (k + 1 == j && j < ready) receiver.look_ahead(0);
      multiply(stage(k));
    }
    if (ready <= j) await_publication(j);
    return receiver;
  }
};
