// A 64 × 64 tile in the registers of four warps, in the layout of tensor-core results: warp w has rows 16w onwards,
// and its lane 4g + t holds rows g and g + 8 of them, in columns 8b + 2t and 8b + 2t + 1 for each octet b.
//
// Tiles are worked on as D·A·D, where the powers of two in D bring the diagonal near 2^27. Every row of the factor
// then has a norm near 2^13.5, which suits fp16 whatever the scale of A.
#pragma once

#include "../_linalg/scaling.cuh"
#include "../_linalg/split.cuh"

constexpr int TILE = 64, THREADS = 128;

// Columns 2p and 2p + 1 of a tile, side by side for each row.
using ColumnPair = float2[TILE];

struct Scales {
  float scale[2][TILE], unscale[2][TILE];  // of the tile's rows, and of its columns
};

__device__ __forceinline__ int tile_row(int half) { return (threadIdx.x >> 5) * 16 + (threadIdx.x >> 2 & 7) + 8 * half; }
__device__ __forceinline__ int tile_column(int octet) { return 8 * octet + 2 * (threadIdx.x & 3); }

struct Matrix {
  const float* first;
  long long row_stride, column_stride;
  int n;

  // The matrix is padded to whole tiles with the identity. Its upper triangle is never read.
  __device__ __forceinline__ float lower(int row, int column) const {
    if (row < n && column <= row) return __ldg(first + row * row_stride + (PAIRS ? column : column * column_stride));
    return row == column ? 1.0f : 0.0f;
  }
};

struct Tile {
  float c[8][4];  // [octet][2 × row half + column]
  int top, left;

  __device__ __forceinline__ void load(const Matrix& a, Scales& scales) {
    const int side = threadIdx.x / TILE, index = threadIdx.x % TILE, on_diagonal = (side ? left : top) + index;
    const float diagonal = a.lower(on_diagonal, on_diagonal);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int row = top + tile_row(i & 1), column = left + tile_column(i >> 1);
      float2 pair;
      if (PAIRS && top > left && row < a.n)
        pair = __ldcs(reinterpret_cast<const float2*>(a.first + row * a.row_stride + column));
      else
        pair = make_float2(a.lower(row, column), a.lower(row, column + 1));
      c[i >> 1][2 * (i & 1)] = pair.x;
      c[i >> 1][2 * (i & 1) + 1] = pair.y;
    }
    scales.scale[side][index] = power_of_two(13 - (exponent_of(diagonal) >> 1));
    scales.unscale[side][index] = power_of_two((exponent_of(diagonal) >> 1) - 13);
    __syncthreads();
    scale_rows(scales.scale[0]);
    scale_columns(scales.scale[1]);
  }

  // Subtracts what the output holds in this tile's place.
  __device__ __forceinline__ void subtract(const float* l, int n) {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int row = top + tile_row(i >> 1 & 1), column = left + tile_column(i >> 2) + (i & 1);
      if (row < n && column <= row) c[i >> 2][i & 3] -= l[(long long)row * n + column];
    }
  }

  __device__ __forceinline__ void scale_rows(const float* by) {
    const float factors[2] = {by[tile_row(0)], by[tile_row(1)]};
#pragma unroll
    for (int i = 0; i < 32; ++i) c[i >> 2][i & 3] *= factors[i >> 1 & 1];
  }

  __device__ __forceinline__ void scale_columns(const float* by) {
#pragma unroll
    for (int i = 0; i < 32; ++i) c[i >> 2][i & 3] *= by[tile_column(i >> 2) + (i & 1)];
  }

  __device__ __forceinline__ void store(float* l, int n) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int row = top + tile_row(i & 1), column = left + tile_column(i >> 1);
      const float* pair = c[i >> 1] + 2 * (i & 1);
      float* to = l + (long long)row * n + column;
      if (row >= n || column >= n) continue;
      if (PAIRS) {
        __stcs(reinterpret_cast<float2*>(to), make_float2(pair[0], pair[1]));
      } else {
        to[0] = pair[0];
        if (column + 1 < n) to[1] = pair[1];
      }
    }
  }
};
