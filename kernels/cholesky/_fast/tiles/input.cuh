// Reading tiles of A.
#pragma once

#include "scales.cuh"
#include "square.cuh"

// The define READ is one of these. `pairs` needs an even n, and rows that are contiguous and 8-byte aligned; `rows`
// needs them contiguous. `columns` takes any strides, and suits a transposed matrix.
enum class Read { pairs, rows, columns };

template <Read HOW> struct Matrix {
  const float* first;
  long long row_stride, column_stride;
  int n;

  // Starts reading the part of a tile that is on or below the diagonal. `arrange` must follow.
  __device__ __forceinline__ void load(Tile& tile, int top, int left) const {
    if constexpr (HOW == Read::pairs) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = top + tile_row(half), column = left + tile_column(0);
        const int reach = row < n ? row - column : -1;
        const float* line = klab::computed_once(first + row * row_stride + column);
#pragma unroll
        for (int octet = 0; octet < 8; ++octet) {
          float2 pair = {};
          if (8 * octet <= reach) pair = *reinterpret_cast<const float2*>(line + 8 * octet);
          tile.c[octet][2 * half] = pair.x;
          tile.c[octet][2 * half + 1] = pair.y;
        }
      }
    } else {
      const int row = top + first_row(), column = left + first_column();
      const long long across = HOW == Read::rows ? 1 : column_stride;
      const float* from = klab::computed_once(first + row * row_stride + column * across);
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        const bool wanted = down(i) < n - row && right(i) - down(i) <= row - column;
        tile.c[i >> 2][i & 3] = wanted ? from[down(i) * row_stride + right(i) * across] : 0.0f;
      }
    }
  }

  // Single floats were read in long runs, so each warp sorts them through its own rows of `square`.
  __device__ __forceinline__ void arrange(Tile& tile, Square& square) const {
    if (HOW == Read::pairs) return;
#pragma unroll
    for (int i = 0; i < 32; ++i) square.rows[first_row() + down(i)][first_column() + right(i)] = tile.c[i >> 2][i & 3];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const float2 pair = reinterpret_cast<const float2&>(square.rows[tile_row(i & 1)][tile_column(i >> 1)]);
      tile.c[i >> 1][2 * (i & 1)] = pair.x;
      tile.c[i >> 1][2 * (i & 1) + 1] = pair.y;
    }
    __syncwarp();
  }

  // Asks L2 for what `load` will read.
  __device__ __forceinline__ void prefetch(int top, int left) const {
    const int line = threadIdx.x / 2, run = threadIdx.x % 2 * 32;
    const int row = top + (HOW == Read::columns ? run : line), column = left + (HOW == Read::columns ? line : run);
    if (max(row, column) < n) klab::prefetch_l2(first + row * row_stride + column * column_stride);
  }

  // What this thread needs for Scales::compute.
  __device__ __forceinline__ float load_diagonal(int top, int left) const {
    const int at = (threadIdx.x < TILE ? top : left) + threadIdx.x % TILE;
    return at < n ? first[at * (row_stride + column_stride)] : 1.0f;
  }

  // Where a thread's single floats lie in a tile.
  __device__ static int first_row() { return threadIdx.x / 32 * 16 + (HOW == Read::rows ? 0 : threadIdx.x % 16); }
  __device__ static int first_column() { return HOW == Read::rows ? threadIdx.x % 32 : threadIdx.x / 16 % 2; }
  __device__ static constexpr int down(int i) { return HOW == Read::rows ? i / 2 : 0; }
  __device__ static constexpr int right(int i) { return HOW == Read::rows ? i % 2 * 32 : 2 * i; }
};

using Input = Matrix<Read::READ>;
