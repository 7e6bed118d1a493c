// The two serial steps, in float32 and two columns at a time: factoring a diagonal tile, and solving a tile below
// it by substitution. (Multiplying by an explicit inverse is quicker, but fails on matrices that LAPACK factors.)
#pragma once

#include <klab/math.cuh>

#include "_tile.cuh"

constexpr int PAIRS_UNROLLED = UNROLL;

// A factored diagonal tile as the tiles below read it, with reciprocals on the diagonal.
using Corner = ColumnPair[TILE / 2];

__device__ __forceinline__ float4 two_rows(const ColumnPair& pair, int row) {
  return *reinterpret_cast<const float4*>(pair + row);
}

// c −= own·theirsᵀ, for two rows of two columns each.
__device__ __forceinline__ void subtract_rank_two(float (&c)[4], const float (&own)[4], float4 theirs) {
#pragma unroll
  for (int row = 0; row < 4; row += 2) {
    c[row] = fmaf(-own[row + 1], theirs.y, fmaf(-own[row], theirs.x, c[row]));
    c[row + 1] = fmaf(-own[row + 1], theirs.w, fmaf(-own[row], theirs.z, c[row + 1]));
  }
}

// Returns, in the last warp, the first column whose pivot is not positive, counted from 1; else 0.
__device__ __forceinline__ int factor_diagonal(Tile& tile, ColumnPair (&posted)[2], float* reciprocals) {
  const int t = threadIdx.x & 3;
  int failed_at = 0;
#pragma unroll
  for (int octet = 0; octet < 8; ++octet) {
#pragma unroll PAIRS_UNROLLED
    for (int owner = 0; owner < 4; ++owner) {
      const int k = 8 * octet + 2 * owner;
      const bool has_rows = (threadIdx.x >> 5) >= octet / 2;
      ColumnPair& raw = posted[owner & 1];
      if (t == owner && has_rows) {
        raw[tile_row(0)] = make_float2(tile.c[octet][0], tile.c[octet][1]);
        raw[tile_row(1)] = make_float2(tile.c[octet][2], tile.c[octet][3]);
      }
      __syncthreads();
      if (!has_rows) continue;

      // Every thread factors the 2 × 2 pivot itself. Rows and columns must reduce their second entry by the very
      // same operation, or a small second pivot magnifies the difference.
      const float4 pivots = two_rows(raw, k);
      const float first = klab::rsqrt_approx(pivots.x), multiplier = pivots.z * first * first;
      const float second_pivot = fmaf(-multiplier, pivots.z, pivots.w), second = klab::rsqrt_approx(second_pivot);
      if (!failed_at) failed_at = !(pivots.x > 0.0f) ? k + 1 : !(second_pivot > 0.0f) ? k + 2 : 0;
      if (threadIdx.x == THREADS - 1) *reinterpret_cast<float2*>(reciprocals + k) = make_float2(first, second);
      float solved[4], weights[4];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float2 own = raw[tile_row(half)];
        solved[2 * half] = own.x * first;
        solved[2 * half + 1] = fmaf(-multiplier, own.x, own.y) * second;
        weights[2 * half] = solved[2 * half] * first;
        weights[2 * half + 1] = solved[2 * half + 1] * second;
      }
#pragma unroll
      for (int later = octet; later < 8; ++later) {
        float4 theirs = two_rows(raw, tile_column(later));
        theirs.y = fmaf(-multiplier, theirs.x, theirs.y);
        theirs.w = fmaf(-multiplier, theirs.z, theirs.w);
        if (later > octet || t > owner) subtract_rank_two(tile.c[later], weights, theirs);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) tile.c[octet][i] = t == owner ? solved[i] : tile.c[octet][i];
    }
  }
#pragma unroll
  for (int i = 0; i < 32; ++i)
    if (tile_column(i >> 2) + (i & 1) > tile_row(i >> 1 & 1)) tile.c[i >> 2][i & 3] = 0.0f;
  return failed_at;
}

// `tile` is already unscaled; `reciprocals` are still those of the scaled pivots.
__device__ __forceinline__ void publish_corner(const Tile& tile, const float* reciprocals, const float* row_scales,
                                               Corner& corner) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = tile_row(half);
    const float reciprocal = reciprocals[row] * row_scales[row];
#pragma unroll
    for (int octet = 0; octet < 8; ++octet) {
      const int column = tile_column(octet);
      const float* pair = tile.c[octet] + 2 * half;
      corner[column / 2][row] = make_float2(column == row ? reciprocal : pair[0], column + 1 == row ? reciprocal : pair[1]);
    }
  }
}

// tile ← tile·corner⁻ᵀ. The four lanes that share two rows need nobody else.
__device__ __forceinline__ void solve_below(Tile& tile, const Corner& corner) {
  const int t = threadIdx.x & 3;
#pragma unroll
  for (int octet = 0; octet < 8; ++octet) {
#pragma unroll PAIRS_UNROLLED
    for (int owner = 0; owner < 4; ++owner) {
      const ColumnPair& pair = corner[4 * octet + owner];
      const float4 pivots = two_rows(pair, 8 * octet + 2 * owner);
      float solved[4];
#pragma unroll
      for (int row = 0; row < 4; row += 2) {
        const float first = __shfl_sync(ALL_LANES, tile.c[octet][row], owner, 4);
        const float second = __shfl_sync(ALL_LANES, tile.c[octet][row + 1], owner, 4);
        solved[row] = first * pivots.x;
        solved[row + 1] = fmaf(-solved[row], pivots.z, second) * pivots.w;
      }
#pragma unroll
      for (int later = octet; later < 8; ++later) {
        const float4 theirs = two_rows(pair, tile_column(later));
        if (later > octet || t > owner) subtract_rank_two(tile.c[later], solved, theirs);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) tile.c[octet][i] = t == owner ? solved[i] : tile.c[octet][i];
    }
  }
}
