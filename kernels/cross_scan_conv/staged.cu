// Small planes, whose rows are too short for good accesses: a block copies `group` whole planes to shared memory as
// one run of 16-byte vectors, gives each thread one patch of them (see patch.cuh), and copies the results back alike.
//
// Shared memory: the planes and 32 bytes; the results overwrite the inputs. x must be contiguous, and a block needs a
// thread for each patch of its planes, up to THREADS.
#include <klab/copy.cuh>

#include "patch.cuh"

constexpr int VECTOR = 16 / sizeof(X);

extern "C" __global__ void __launch_bounds__(THREADS)
    cross_scan_conv_staged(const X* __restrict__ x, const WEIGHT* __restrict__ weight, const WEIGHT* __restrict__ bias,
                           X* __restrict__ y, Index planes, Index channels, Index height, Index width, Index group) {
  extern __shared__ uint4 vectors[];
  const Index first_plane = Index(blockIdx.x) * group, own_planes = min(group, planes - first_plane);
  const int area = height * width, count = own_planes * area, stride = blockDim.x * VECTOR;
  x += first_plane * area, y += first_plane * area;
  // The planes keep their place within 16 bytes of y, so that vectors are aligned on both sides.
  const int phase = first_plane * area & (VECTOR - 1), start = threadIdx.x * VECTOR - phase;
  X* staged = reinterpret_cast<X*>(vectors) + phase;

  // Copy in.
  const bool aligned = is_aligned<VECTOR>(x - phase);
  for (int i = start; i < count; i += stride) {
    if (aligned && i >= 0 && i + VECTOR <= count) klab::cp_async_16(staged + i, x + i);
    else store(staged + i, load_clipped<VECTOR>(x, i, count));
  }
  klab::cp_async_commit();
  const Patch patch(threadIdx.x, height, width);
  const Filter filter(weight, bias, (unsigned INDEX)(first_plane + patch.plane) % (unsigned INDEX)channels);
  klab::cp_async_wait<0>();
  __syncthreads();

  // Filter in place.
  float sums[ROWS][COLUMNS];
  X* plane = staged + patch.plane * area;
  if (patch.plane < own_planes) filter_patch<true>(Plane({plane, width, 1}, patch, height, width), filter, sums);
  __syncthreads();
  if (patch.plane < own_planes) patch.store_into(plane, width, sums);
  __syncthreads();

  // Copy out.
  for (int i = start; i < count; i += stride) {
    if (i >= 0 && i + VECTOR <= count) {
      store(y + i, load<VECTOR>(staged + i));
    } else {
#pragma unroll 1
      for (int j = max(i, 0); j < min(i + VECTOR, count); ++j) store(y + j, load<1>(staged + j));
    }
  }
}
