// How a running team learns which strip it takes next.
#pragma once

#include <klab/mailbox.cuh>

#include "strip.cuh"

// A whole warp calls this.
__device__ __forceinline__ int draw_ticket(int* tickets) {
  return uniform(lane_index() == 0 ? atomicAdd(tickets, 1) : 0);
}

struct NextTask {
  // A lone block writes it in every lane. After a branch there, the compiler no longer sees that warps stay together.
  float4 message[CLUSTER > 1 ? 1 : 32];
  unsigned long long arrived;

  // One thread calls this, before a barrier of the team.
  __device__ __forceinline__ void start() {
#if CLUSTER > 1
    klab::mailbox_init(&arrived, 1);
#endif
  }

  // One warp of each block calls this, and the first block's calls `draw` for the task.
  template <class Draw> __device__ __forceinline__ void order(Draw draw) {
#if CLUSTER > 1
    klab::mailbox_expect(&arrived, 1);
#endif
    if (block_rank() > 0) return;
    const Task task = draw();
    const float4 words = {__int_as_float(int(task.matrix)), __int_as_float(task.index)};
#if CLUSTER > 1
    if (lane_index() < CLUSTER) klab::mailbox_send(message, words, &arrived, lane_index());
#else
    message[lane_index()] = words;
#endif
  }

  // A barrier of the block lies between that and this. The team's strips count from 0.
  __device__ __forceinline__ Task get(int strip) {
#if CLUSTER > 1
    klab::cluster_wait(&arrived, strip);
#endif
    return {uniform(__float_as_int(message->x)), uniform(__float_as_int(message->y))};
  }
};
