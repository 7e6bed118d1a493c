// The host twin of CUDA's header, for the block, the cluster and the grid. Tiles have no twin.
#pragma once

namespace cooperative_groups {

struct thread_block {
  static __forceinline__ void sync() { __syncthreads(); }
  static unsigned thread_rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
  static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned size() { return num_threads(); }
};

struct cluster_group {
  static __forceinline__ void sync() { klab::host::cluster_barrier(); }
  static unsigned block_rank() { return klab::host::rank_in_cluster(); }
  static unsigned num_blocks() { return klab::host::cluster_blocks(); }
  template <class Element> static __forceinline__ Element* map_shared_rank(Element* shared, int rank) {
    return static_cast<Element*>(klab::host::map_to_rank(shared, rank));
  }
};

struct grid_group {
  using Count = unsigned long long;
  static __forceinline__ void sync() { klab::host::grid_barrier(); }
  static Count block_rank() { return blockIdx.x + Count(gridDim.x) * (blockIdx.y + gridDim.y * blockIdx.z); }
  static Count num_blocks() { return Count(gridDim.x) * gridDim.y * gridDim.z; }
  static Count thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static Count num_threads() { return num_blocks() * thread_block::size(); }
  static Count size() { return num_threads(); }
};

inline thread_block this_thread_block() { return {}; }
inline cluster_group this_cluster() { return {}; }
inline grid_group this_grid() { return {}; }
template <class Group> __forceinline__ void sync(const Group& group) { group.sync(); }

}  // namespace cooperative_groups
