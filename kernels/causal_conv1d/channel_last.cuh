// A thread's view of CHANNELS adjacent channels over STEPS steps, where channels lie side by side.
//
// CHANNELS divides dim, so outputs are stored whole. Inputs are loaded ALIGNED channels at a time, which is fewer
// for a slice that starts or strides off a boundary; one at a time, they may have any stride.
#pragma once

#include "window.cuh"

using Channels = Pack<X, CHANNELS>;

// Steps [t, t + N), with zeros outside the row.
template <int N>
__device__ __forceinline__ void load_steps(Channels (&steps)[N], const View& view, Index b, Index d, Index t,
                                           Index length) {
  const X* first = ALIGNED == 1 ? view.at(b, d) : view.at(b, 0) + d;
  first += (long long)t * view.step_stride;
#pragma unroll
  for (int i = 0; i < N; ++i, first += view.step_stride) {
    if ((unsigned INDEX)(t + i) >= length) steps[i] = {};
    else if constexpr (ALIGNED == 1) steps[i] = gather<CHANNELS>(first, view.channel_stride, [](int) { return true; });
    else steps[i] = load<CHANNELS, ALIGNED>(first);
  }
}

// The inputs and sequence ids of steps [t - HALO, t - HALO + Size).
template <int Size> struct Window {
  Channels x[Size];
  int id[Size];

  __device__ __forceinline__ Window(const Problem& p, Index b, Index d, Index t) {
    load_steps(x, p.x, b, d, t - HALO, p.length);
#pragma unroll
    for (int i = 0; i < Size; ++i) id[i] = p.id(b, t + i - HALO);
    if (!STATES || !p.initial || t >= HALO) return;
#pragma unroll
    for (int i = 0; i < Size; ++i)
      if (t + i >= 0 && t + i < HALO)
        x[i] = gather<CHANNELS>(p.initial + p.state_offset(b, d, t + i - HALO), HALO, [](int) { return true; });
  }
};

__device__ __forceinline__ void load_filters(const Problem& p, Index d, Filter (&filters)[CHANNELS]) {
  const auto taps = load<CHANNELS * WIDTH, CHANNELS * (WIDTH & -WIDTH)>(p.weight + d * WIDTH);
  const auto biases = p.bias ? load<CHANNELS, 1>(p.bias + d) : Pack<WEIGHT, CHANNELS>{};
#pragma unroll
  for (int c = 0; c < CHANNELS; ++c) {
#pragma unroll
    for (int k = 0; k < WIDTH; ++k) filters[c].taps[k] = taps[c * WIDTH + k];
    filters[c].bias = biases[c];
  }
}
