// All gradients in one pass where channels lie side by side: reads x and grad_y once, and writes grad_x.
//
// A thread takes CHANNELS adjacent channels over a run of STEPS steps, `rounds` times. A block's x runs along the
// channels and its y along the runs, on from one batch entry to the next; together its runs make a slab.
// The activation's argument is computed again, the halo's too, so threads exchange nothing but their sums for the
// filter. Those are added in a fixed order, here and in sum_slabs.cu, so the result is the same on every run.
//
// Shared memory: CHANNELS × (WIDTH + 1) floats a thread. Blocks have up to THREADS threads.
#include "channel_last.cuh"

constexpr int STATE_RUNS = STATES ? ceil_div(HALO, STEPS) : 0;

extern "C" __global__ void __launch_bounds__(THREADS, 3) causal_conv1d_channel_last_backward(BACKWARD_PARAMETERS) {
  const Problem p = PROBLEM;
  const Index columns = blockDim.x * CHANNELS, across = (dim + columns - 1) / columns;
  const Index slab = blockIdx.x / across, first_channel = blockIdx.x % across * columns;
  const Index d = first_channel + threadIdx.x * CHANNELS;
  const Index per_row = (length + STEPS - 1) / STEPS + STATE_RUNS;
  const Index per_slab = rounds * blockDim.y, end = d < dim ? min(batch * per_row, (slab + 1) * per_slab) : 0;

  Filter filters[CHANNELS];
  load_filters(p, d < dim ? d : 0, filters);
  float sums[CHANNELS][WIDTH + 1] = {};
  for (Index run = slab * per_slab + threadIdx.y; run < end; run += blockDim.y) {
    const Index b = (unsigned INDEX)run / (unsigned INDEX)per_row, t = (run - b * per_row - STATE_RUNS) * STEPS;
    Channels incoming[STEPS + HALO];
    load_steps(incoming, GRAD_Y, b, d, t, length);
    const Window<STEPS + 2 * HALO> window(p, b, d, t);

    float outgoing[STEPS][CHANNELS];
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) {
      float inputs[STEPS + 2 * HALO], of_outputs[STEPS + HALO], of_inputs[STEPS];
#pragma unroll
      for (int i = 0; i < STEPS + 2 * HALO; ++i) inputs[i] = window.x[i][c];
#pragma unroll
      for (int i = 0; i < STEPS + HALO; ++i) of_outputs[i] = incoming[i][c];
      differentiate<STEPS>(filters[c], inputs, window.id, of_outputs, t, length, of_inputs, sums[c]);
      differentiate_states<STEPS>(p, grad_final, grad_initial, b, d + c, t, of_inputs);
#pragma unroll
      for (int i = 0; i < STEPS; ++i) outgoing[i][c] = of_inputs[i];
    }
#pragma unroll
    for (int i = 0; i < STEPS; ++i) {
      const Channels narrowed = narrow<X, CHANNELS>(outgoing[i]);
      if (t + i >= 0 && t + i < length) store(grad_x + ((b * length + t + i) * dim + d), narrowed);
    }
  }

  // Add up the block's sums.
  alignas(16) __shared__ float of_thread[WIDTH + 1][THREADS * CHANNELS];
  const int thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
  for (int k = 0; k <= WIDTH; ++k)
#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) of_thread[k][thread * CHANNELS + c] = sums[c][k];
  __syncthreads();
  for (int k = threadIdx.y; k <= WIDTH; k += blockDim.y) {
    for (int column = threadIdx.x; column < columns && first_channel + column < dim; column += blockDim.x) {
      float sum = 0.0f;
      for (int row = 0; row < blockDim.y; ++row) sum += of_thread[k][row * columns + column];
      FILTER_GRADIENTS.put(slab, k, first_channel + column, sum);
    }
  }
}
