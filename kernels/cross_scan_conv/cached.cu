// Large planes and views: a thread takes one patch (see patch.cuh) straight from global memory, and the caches serve
// the halo that it shares with its neighbours. Threads run along the rows of patches, then the planes.
//
// No shared memory and no barriers, so a plane may have any size. x may have any strides that keep its patches aligned;
// define STRIDED if its columns are not adjacent.
#include "patch.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    cross_scan_conv_cached(const X* __restrict__ x, const WEIGHT* __restrict__ weight, const WEIGHT* __restrict__ bias,
                           X* __restrict__ y, Index planes, Index channels, Index height, Index width, Index x_batch,
                           Index x_channel, Index x_row, Index x_column) {
  const Patch patch(Index(blockIdx.x) * THREADS + threadIdx.x, height, width);
  const bool may_wrap = __any_sync(~0u, patch.is_near_edge(height, width));  // a warp takes one path, not both
  if (patch.plane >= planes) return;
  const Index b = (unsigned INDEX)patch.plane / (unsigned INDEX)channels, channel = patch.plane - b * channels;
  const Cursor origin{x + (b * x_batch + channel * x_channel), x_row, STRIDED ? x_column : 1};
  float sums[ROWS][COLUMNS];
  const Plane plane(origin, patch, height, width);
  const Filter filter(weight, bias, channel);
  if (may_wrap) filter_patch<true>(plane, filter, sums);
  else filter_patch<false>(plane, filter, sums);
  patch.store_into(y + patch.plane * height * width, width, sums);
}
