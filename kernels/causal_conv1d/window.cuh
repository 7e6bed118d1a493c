// The arithmetic on a few adjacent steps of one channel, all in registers. Both layouts share it.
// Taps that cross into another sequence are skipped, not multiplied by zero, so no NaN crosses with them.
#pragma once

#include "problem.cuh"

struct Filter {
  float taps[WIDTH], bias;
};

// The sum for one step, before the activation. `x` and `id` point at the oldest of its WIDTH inputs.
__device__ __forceinline__ float filtered(const Filter& filter, const float* x, const int* id) {
  float sum = filter.bias;
#pragma unroll
  for (int k = 0; k < WIDTH; ++k)
    if (!PACKED || id[k] == id[HALO]) sum = fmaf(filter.taps[k], x[k], sum);
  return PACKED && id[HALO] < 0 ? 0.0f : sum;
}

// The gradients of steps [t, t + N); their share of the filter's gradient is added to `sums`.
// `x` and `id` start HALO steps earlier and `grad_y` starts at t. All three end HALO steps later.
template <int N>
__device__ __forceinline__ void differentiate(const Filter& filter, const float* x, const int* id, const float* grad_y,
                                              Index t, Index length, float* grad_x, float (&sums)[WIDTH + 1]) {
  float grad_sum[N + HALO];
#pragma unroll
  for (int i = 0; i < N + HALO; ++i) {
    grad_sum[i] = SILU ? grad_y[i] * activation_slope(filtered(filter, x + i, id + i)) : grad_y[i];
    if (PACKED && id[i + HALO] < 0) grad_sum[i] = 0.0f;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const int own = id[i + HALO];
    const bool is_output = t + i >= 0 && t + i < length && own >= 0;
    grad_x[i] = 0.0f;
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) {
      if (id[i + 2 * HALO - k] == own) grad_x[i] = fmaf(filter.taps[k], grad_sum[i + HALO - k], grad_x[i]);
      if (is_output && id[i + k] == own) sums[k] = fmaf(grad_sum[i], x[i + k], sums[k]);
    }
    sums[WIDTH] += grad_sum[i];
  }
}

// Adds the final state's gradient to steps [t, t + N), and stores those of them that are the initial state.
template <int N>
__device__ __forceinline__ void differentiate_states(const Problem& p, const X* grad_final, X* grad_initial, Index b,
                                                     Index d, Index t, float* grad_x) {
  if (!STATES || (t >= 0 && t + N <= p.length - HALO)) return;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    grad_x[i] += p.through_final_state(grad_final, b, d, t + i);
    if (grad_initial && t + i < 0 && t + i >= -HALO) write(grad_initial + p.state_offset(b, d, t + i), grad_x[i]);
  }
}
