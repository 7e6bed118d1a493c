// Thread block clusters (sm_90 and later). Give the kernel __cluster_dims__ and `// klab: arch >= 90`.
#pragma once

namespace klab {

__device__ __forceinline__ int cluster_rank() {
#ifdef KLAB_HOST
  return host::rank_in_cluster();
#else
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
#endif
}

// A barrier of all threads of the cluster that orders their memory accesses.
__device__ __forceinline__ void cluster_sync() {
#ifdef KLAB_HOST
  host::cluster_barrier();
#else
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

// The same shared variable in the block of that rank. That block must have started and not yet
// exited when the pointer is used, so put a cluster_sync before the first use and after the last.
template <class Element> __device__ __forceinline__ Element* cluster_map(Element* shared, int rank) {
#ifdef KLAB_HOST
  return static_cast<Element*>(host::map_to_rank(shared, rank));
#else
  Element* mapped;
  asm("mapa.u64 %0, %1, %2;" : "=l"(mapped) : "l"(shared), "r"(rank));
  return mapped;
#endif
}

}  // namespace klab
