// Finished tiles of the factor, kept as fp16 hi and lo planes, and their products on tensor cores.
#pragma once

#include "_tile.cuh"

// A tile's hi and lo planes in shared memory, as 16-byte pieces. Piece p of row r lies at p ^ (r mod 8), which
// spreads the eight rows of an ldmatrix over all banks.
using Operand = uint4[2][TILE][8];

// Puts this thread's {hi, lo} pairs of an octet, one for each of its two rows, in their places.
__device__ __forceinline__ void put_octet(Operand& operand, int octet, const uint2 (&own)[2]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = tile_row(half), piece = octet ^ (row & 7);
    reinterpret_cast<unsigned*>(&operand[0][row][piece])[threadIdx.x & 3] = own[half].x;
    reinterpret_cast<unsigned*>(&operand[1][row][piece])[threadIdx.x & 3] = own[half].y;
  }
}

// Both planes are row-major and leave out the first row and the last column of tiles, which nothing multiplies.
struct Planes {
  uint4* hi;
  int side;

  __device__ __forceinline__ uint4* at(int row, int left) const {
    return klab::computed_once(hi + (long long)(row - TILE) * (side / 8) + (left / 8 + (threadIdx.x & 7)));
  }

  __device__ __forceinline__ long long to_lo() const { return (long long)side * (side / 8); }

  __device__ __forceinline__ void fetch(Operand& operand, int top, int left) const {
    const int first = threadIdx.x >> 3, piece = (threadIdx.x ^ first) & 7;
    const uint4* from = at(top + first, left);
#pragma unroll
    for (int row = 0; row < TILE; row += 16, from += 2 * side) {
      klab::cp_async_16(&operand[0][first + row][piece], from);
      klab::cp_async_16(&operand[1][first + row][piece], from + to_lo());
    }
  }

  // Each warp copies its own rows of `operand`, in whole lines.
  __device__ __forceinline__ void publish(const Operand& operand, int top, int left) const {
    __syncwarp();
    const int first = (threadIdx.x >> 5) * 16 + (threadIdx.x >> 3 & 3);
    uint4* to = at(top + first, left);
#pragma unroll
    for (int row = 0; row < 16; row += 4, to += side / 2) {
      const int piece = (threadIdx.x ^ (first + row)) & 7;
      to[0] = operand[0][first + row][piece];
      to[to_lo()] = operand[1][first + row][piece];
    }
  }
};

// This warp's 16 rows of an Operand, in registers.
struct LeftRows {
  SplitTile steps[4];

  __device__ __forceinline__ explicit LeftRows(const Operand& operand) {
    const int row = (threadIdx.x >> 5) * 16 + (threadIdx.x & 15);
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const int piece = (2 * step + (threadIdx.x >> 4 & 1)) ^ (row & 7);
      klab::ldmatrix_x4(steps[step].hi, &operand[0][row][piece]);
      klab::ldmatrix_x4(steps[step].lo, &operand[1][row][piece]);
    }
  }
};

// tile −= left·rightᵀ, in at least the first `octets` octets of columns.
__device__ __forceinline__ void subtract_product(Tile& tile, const LeftRows& left, const Operand& right,
                                                 int octets = 8) {
  const int line = threadIdx.x & 7, matrix = threadIdx.x >> 3 & 3;
#pragma unroll
  for (int first = 0; first < 8; first += 4) {
    if (first >= octets) break;
    // The small products have a sum of their own: added to the large one, they would each cost it a truncation.
    float large[4][4] = {}, small[4][4] = {};
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int step = i >> 2, octet = i & 3;
      unsigned b[4];
      klab::ldmatrix_x4(b, &right[matrix >> 1][8 * (first + octet) + line][(2 * step + (matrix & 1)) ^ line]);
      const unsigned hi[2] = {b[0], b[1]}, lo[2] = {b[2], b[3]};
      klab::mma_f16(small[octet], left.steps[step].lo, hi);
      klab::mma_f16(large[octet], left.steps[step].hi, hi);
      klab::mma_f16(small[octet], left.steps[step].hi, lo);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      float& entry = tile.c[first + (i >> 2)][i & 3];
      entry = (entry - large[i >> 2][i & 3]) - small[i >> 2][i & 3];
    }
  }
}
