// A thread's view of CHANNELS adjacent channels over STEPS steps, where channels lie side by side.
//
// CHANNELS divides dim, so outputs are stored whole. Inputs are loaded ALIGNED channels at a time, which is fewer
// for a slice that starts or strides off a boundary; one at a time, they may have any stride.
#pragma once

#include "window.cuh"

using Channels = Pack<X, CHANNELS>;

// Zeros outside the row.
__device__ __forceinline__ Channels load_step(const View& view, Index b, Index d, Index t, Index length) {
  if (t < 0 || t >= length) return {};
  if constexpr (ALIGNED == 1) return gather<CHANNELS>(view.at(b, d, t), view.channel_stride, [](int) { return true; });
  else return load<CHANNELS, ALIGNED>(view.at(b, 0, t) + d);
}

// The inputs and sequence ids of steps [t - HALO, t - HALO + Size).
template <int Size> struct Window {
  Channels x[Size];
  int id[Size];

  __device__ __forceinline__ Window(const Problem& p, Index b, Index d, Index t) {
#pragma unroll
    for (int i = 0; i < Size; ++i) {
      x[i] = load_step(p.x, b, d, t + i - HALO, p.length);
      id[i] = p.id(b, t + i - HALO);
    }
    if (!STATES || !p.initial || t >= HALO) return;
#pragma unroll
    for (int i = 0; i < Size; ++i)
      if (t + i >= 0 && t + i < HALO)
        x[i] = gather<CHANNELS>(p.initial + p.state_offset(b, d, t + i - HALO), HALO, [](int) { return true; });
  }
};

__device__ __forceinline__ void load_filters(const Problem& p, Index d, Filter (&filters)[CHANNELS]) {
  const auto taps = load<CHANNELS * WIDTH, CHANNELS * (WIDTH & -WIDTH)>(p.weight + d * WIDTH);
  const auto biases = p.bias ? load<CHANNELS>(p.bias + d) : Pack<WEIGHT, CHANNELS>{};
#pragma unroll
  for (int c = 0; c < CHANNELS; ++c) {
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) filters[c].taps[k] = taps[c * WIDTH + k];
    filters[c].bias = biases[c];
  }
}
