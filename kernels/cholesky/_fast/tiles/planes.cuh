// Finished tiles of the factor, kept as fp16 hi and lo planes.
#pragma once

#include "tile.cuh"

// A tile's hi and lo planes in shared memory, as 16-byte pieces. Piece p of row r lies at p ^ (r mod 8), which
// spreads the eight rows of an ldmatrix over all banks. A product does not mind the order of the columns, so a piece is
// the eight entries that one lane of a Tile has in half of a row.
using Operand = uint4[2][TILE][8];

// Writes the lane's share of two neighbouring strips.
__device__ __forceinline__ void write_strips(Operand& operand, int half, const SplitTile& left,
                                             const SplitTile& right) {
  uint4* own = &operand[0][tile_row(0)][(4 * half + (threadIdx.x & 3)) ^ (tile_row(0) & 7)];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    own[64 * i] = {left.hi[i], left.hi[2 + i], right.hi[i], right.hi[2 + i]};
    own[64 * i + 8 * TILE] = {left.lo[i], left.lo[2 + i], right.lo[i], right.lo[2 + i]};
  }
}

// The tiles below the diagonal, row by row, each just as it lies in shared memory.
struct Planes {
  Operand* first;

  __device__ __forceinline__ Operand& tile(int i, int j) const { return first[i * (i - 1) / 2 + j]; }
};

// This warp's 16 rows of a quarter of the columns.
__device__ __forceinline__ SplitTile own_rows(const Operand& operand, int strip) {
  const int row = (threadIdx.x >> 5) * 16 + (threadIdx.x & 15);
  const int piece = (2 * strip + (threadIdx.x >> 4 & 1)) ^ (row & 7);
  SplitTile rows;
  klab::ldmatrix_x4(rows.hi, &operand[0][row][piece]);
  klab::ldmatrix_x4(rows.lo, &operand[1][row][piece]);
  return rows;
}
