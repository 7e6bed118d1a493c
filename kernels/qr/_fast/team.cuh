// What the dataflow kernels share: a team of CLUSTER blocks of WARPS warps, and the order in which teams take tasks.
#pragma once

#include <klab/cluster.cuh>

#include "../../_common/integers.cuh"
#include "../../_linalg/split.cuh"

constexpr int WIDTH = 32;  // of a panel

// V, and in narrow strips T, is published times this, which keeps low halves clear of fp16's underflow.
constexpr float REFLECTOR_SCALE = 256.0f, REFLECTOR_UNSCALE = 1.0f / REFLECTOR_SCALE;

#if CLUSTER > 1
#define TEAM_SHAPE __cluster_dims__(CLUSTER, 1, 1)
#else
#define TEAM_SHAPE
#endif

__device__ __forceinline__ int block_rank() {
#if CLUSTER > 1
  return klab::cluster_rank();
#else
  return 0;
#endif
}

// Also a cluster's last act: no block may leave while another can still read its shared memory.
__device__ __forceinline__ void sync_team() {
#if CLUSTER > 1
  klab::cluster_sync();
#else
  __syncthreads();
#endif
}

struct Add {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Largest {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

struct Task {
  long long matrix;
  int index;  // of the strip, from the left
};

// It is a barrier of the team.
__device__ __forceinline__ int take_ticket(int& shared_ticket, int* tickets) {
  if (threadIdx.x == 0 && block_rank() == 0) shared_ticket = atomicAdd(tickets, 1);
  sync_team();
#if CLUSTER > 1
  return *klab::cluster_map(&shared_ticket, 0);
#else
  return shared_ticket;
#endif
}

// `group` matrices advance together. Beyond the last strip, the matrix is `batch`.
__device__ __forceinline__ Task task_of(unsigned ticket, int strips, int batch, int group) {
  if (ticket >= unsigned(batch) * strips) return {batch};
  const int group_start = ticket / (group * strips) * group, group_size = min(group, batch - group_start);
  const unsigned in_group = ticket - group_start * strips;
  return {group_start + in_group % group_size, int(in_group / group_size)};
}

// Takes the next of the batch's strips. It is a barrier of the team.
__device__ __forceinline__ Task take_task(int& shared_ticket, int* tickets, int strips, int batch, int group) {
  return task_of(uniform(take_ticket(shared_ticket, tickets)), strips, batch, group);
}
