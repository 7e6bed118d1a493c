// Tiles are worked on as D·A·D, where the powers of two in D bring the diagonal near 2^27. Every row of the factor
// then has a norm near 2^13.5, which suits fp16 whatever the scale of A.
#pragma once

#include "../../../_linalg/scaling.cuh"
#include "tile.cuh"

__device__ __forceinline__ int scale_exponent(float diagonal_entry) { return 13 - (exponent_of(diagonal_entry) >> 1); }
__device__ __forceinline__ float diagonal_scale(float entry) { return power_of_two(scale_exponent(entry)); }

// D for a tile's rows and for its columns.
struct Scales {
  float rows[TILE], columns[TILE], unscale_rows[TILE];

  __device__ __forceinline__ void compute(float diagonal_entry) {
#ifndef KLAB_HOST
    asm volatile("" : "+f"(diagonal_entry));  // or its first use would move up to its load, and wait there
#endif
    const int index = threadIdx.x % TILE;
    (threadIdx.x < TILE ? rows : columns)[index] = diagonal_scale(diagonal_entry);
    if (threadIdx.x < TILE) unscale_rows[index] = power_of_two(-scale_exponent(diagonal_entry));
  }
};

__device__ __forceinline__ void scale(Tile& tile, const float* rows, const float* columns) {
  const float factors[2] = {rows[tile_row(0)], rows[tile_row(1)]};
#pragma unroll
  for (int i = 0; i < 32; ++i) {
    float& entry = tile.c[i >> 2][i & 3];
    entry = entry * factors[i >> 1 & 1] * columns[tile_column(i >> 2) + (i & 1)];
  }
}
