// Factors a corner with nothing below it or to its right. It needs neither sums nor T, so one warp takes it alone.
#pragma once

#include "corner.cuh"

// Takes the steps from `first` up to `end` on ROWS rows, a column a lane. They move up by one at every step.
template <int ROWS>
__device__ __forceinline__ void reflect_alone(Corner& corner, float (&column)[WIDTH], float& gain, int first, int end) {
  const int lane = lane_index();
#pragma unroll 1
  for (int k = first; k < end; ++k) {
    float x[ROWS], products[4] = {};
#pragma unroll
    for (int i = 0; i < ROWS; ++i) x[i] = __shfl_sync(ALL_LANES, column[i], k);
#pragma unroll
    for (int i = 1; i < ROWS; ++i) products[i & 3] = fmaf(x[i], column[i], products[i & 3]);
    const float product = (products[0] + products[1]) + (products[2] + products[3]);
    const Reflector made = reflector(x[0], __shfl_sync(ALL_LANES, product, k));
    const float step = lane > k ? -made.tau * made.gain * fmaf(made.gain, product, column[0]) : 0.0f;
    corner.r[k][lane] = lane == k ? made.beta : fmaf(step, made.head, column[0]);
    corner.v[lane][k] = column[0] * gain;
    if (lane == k) gain = made.gain, corner.tau[k] = made.tau;
#pragma unroll
    for (int i = 1; i < ROWS; ++i) column[i - 1] = fmaf(step, x[i], column[i]);
    column[ROWS - 1] = 0.0f;
  }
}

// The whole block calls, and then passes a barrier. It fills in the corner from its `top`.
__device__ __forceinline__ void factor_last_corner(Corner& corner, int rows) {
  if (warp_index() != 0) return;
  float column[WIDTH], gain = 0.0f;
  read_line(column, corner.top[lane_index()]);
  const int long_steps = max(rows - WIDTH / 2, 0);
  reflect_alone<WIDTH>(corner, column, gain, 0, long_steps);
  reflect_alone<WIDTH / 2>(corner, column, gain, long_steps, rows);
}
