// All gradients in one pass where steps lie side by side: reads x and grad_y once, and writes grad_x.
//
// Each row is cut at the 16-byte boundaries of grad_x. A block takes a slab of one channel's vectors, running on
// from one batch entry to the next, and each thread takes `rounds` of them, loading one while it works on another.
// The activation's argument is computed again, the halo's too, so threads exchange nothing but their sums for the
// filter. Those are added in a fixed order, here and in sum_slabs.cu, so the result is the same on every run.
//
// Shared memory: WIDTH + 1 floats a warp. x and grad_y may have any strides. Blocks have up to THREADS threads.
#include "channel_first.cuh"

constexpr int STATE_VECTORS = STATES ? ceil_div(HALO, VECTOR) : 0;

struct Item {
  Index b, t;
  Steps<X, true> x, grad_y;
};

// With every option on, the compiler left to itself may spill to fit a fifth block on an SM.
extern "C" __global__ void __launch_bounds__(THREADS, STATES && PACKED ? 4 : 0)
    causal_conv1d_channel_first_backward(BACKWARD_PARAMETERS) {
  const Problem p = PROBLEM;
  const Index d = blockIdx.x % dim, slab = blockIdx.x / dim;
  const Index per_row = (WHOLE ? length : length + 2 * VECTOR - 2) / VECTOR + STATE_VECTORS;
  const Index per_slab = rounds * blockDim.x, end = min(batch * per_row, (slab + 1) * per_slab);

  const auto fetch = [&](Index vector) {
    Item item;
    item.b = (unsigned INDEX)vector / (unsigned INDEX)per_row;
    const Index phase = WHOLE ? 0 : (item.b * dim + d) * length & (VECTOR - 1);
    item.t = (vector - item.b * per_row - STATE_VECTORS) * VECTOR - phase;
    item.x.fetch(p.x.at(item.b, d), item.t, length, x_step);
    item.grad_y.fetch(GRAD_Y.at(item.b, d), item.t, length, g_step);
    return item;
  };

  Index vector = slab * per_slab + threadIdx.x;
  Item next = fetch(min(vector, end - 1));
  const Filter filter = load_filter(p, d);
  float sums[WIDTH + 1] = {};
  while (vector < end) {
    const Item item = next;
    vector += blockDim.x;
    if (vector < end) next = fetch(vector);

    Window<true> window;
    window.fill<STATES ? window.SIZE : 0>(p, item.x, item.b, d, item.t);
    float incoming[VECTOR + HALO], outgoing[VECTOR];
#pragma unroll
    for (int i = 0; i < VECTOR + HALO; ++i) incoming[i] = item.grad_y[i];
    constexpr bool INSIDE = WHOLE && !STATES;
    differentiate<VECTOR>(filter, window.x, window.id, incoming, INSIDE ? 0 : item.t, INSIDE ? VECTOR : length,
                          outgoing, sums);
    differentiate_states<VECTOR>(p, grad_final, grad_initial, item.b, d, item.t, outgoing);
    X* row = grad_x + (item.b * dim + d) * length;
    if (INSIDE) store<VECTOR>(row + item.t, outgoing);
    else store_clipped<VECTOR>(row, item.t, length, outgoing);
  }

  // Add up the block's sums.
  __shared__ float of_warp[THREADS / 32][WIDTH + 1];
#pragma unroll
  for (int k = 0; k <= WIDTH; ++k) {
#pragma unroll
    for (int distance = 16; distance; distance /= 2) sums[k] += __shfl_xor_sync(~0u, sums[k], distance);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32][k] = sums[k];
  }
  __syncthreads();
  if (threadIdx.x > WIDTH) return;
  float sum = 0.0f;
  for (int warp = 0; warp < blockDim.x / 32; ++warp) sum += of_warp[warp][threadIdx.x];
  FILTER_GRADIENTS.put(slab, threadIdx.x, d, sum);
}
