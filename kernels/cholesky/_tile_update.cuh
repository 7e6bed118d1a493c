// Finished tiles of the factor, kept as fp16 hi and lo planes, and their products on tensor cores.
#pragma once

#include <klab/copy.cuh>

#include "_tile.cuh"

// A tile's hi and lo planes in shared memory, as 16-byte pieces. Piece p of row r lies at p ^ (r mod 8), which
// spreads the eight rows of an ldmatrix over all banks.
using Operand = uint4[2][TILE][8];

// Both planes are row-major and leave out the first row and the last column of tiles, which nothing multiplies.
struct Planes {
  unsigned short* hi;
  int side;

  __device__ __forceinline__ unsigned short* at(int plane, int row, int column) const {
    return hi + ((long long)plane * side + row - TILE) * side + column;
  }

  __device__ __forceinline__ void fetch(Operand& operand, int top, int left) const {
    const int piece = threadIdx.x & 7, first = threadIdx.x >> 3;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int plane = i >> 2, row = first + 16 * (i & 3);
      klab::cp_async_16(&operand[plane][row][piece ^ (first & 7)], at(plane, top + row, left + 8 * piece));
    }
  }

  // Each warp passes its own rows through `operand`, so that it stores whole lines.
  __device__ __forceinline__ void publish(const Tile& tile, Operand& operand) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int row = tile_row(i & 1), piece = (i >> 1) ^ (row & 7);
      const float* pair = tile.c[i >> 1] + 2 * (i & 1);
      split(pair[0], pair[1], reinterpret_cast<unsigned*>(&operand[0][row][piece])[threadIdx.x & 3],
            reinterpret_cast<unsigned*>(&operand[1][row][piece])[threadIdx.x & 3]);
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int plane = i >> 2, row = (threadIdx.x >> 5) * 16 + (threadIdx.x >> 3 & 3) + 4 * (i & 3);
      const int piece = threadIdx.x & 7;
      *reinterpret_cast<uint4*>(at(plane, tile.top + row, tile.left + 8 * piece)) = operand[plane][row][piece ^ (row & 7)];
    }
  }
};

// tile −= left·rightᵀ, in the first `octets` octets of this warp's columns.
__device__ __forceinline__ void subtract_product(Tile& tile, const Operand& left, const Operand& right, int octets) {
  const int lane = threadIdx.x & 31, line = lane & 7, matrix = lane >> 3;
  SplitTile a[4];
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    const int row = (threadIdx.x >> 5) * 16 + (lane & 15), piece = (2 * step + (matrix >> 1)) ^ line;
    klab::ldmatrix_x4(a[step].hi, &left[0][row][piece]);
    klab::ldmatrix_x4(a[step].lo, &left[1][row][piece]);
  }
#pragma unroll
  for (int first = 0; first < 8; first += 4) {
    if (first >= octets) break;
    // The small products go first: added to a small sum, they lose nothing to truncation.
    float product[4][4] = {};
    unsigned hi[4][4][2];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int step = i >> 2, octet = i & 3;
      unsigned b[4];
      klab::ldmatrix_x4(b, &right[matrix >> 1][8 * (first + octet) + line][(2 * step + (matrix & 1)) ^ line]);
      const unsigned lo[2] = {b[2], b[3]};
      hi[step][octet][0] = b[0];
      hi[step][octet][1] = b[1];
      klab::mma_f16(product[octet], a[step].lo, hi[step][octet]);
      klab::mma_f16(product[octet], a[step].hi, lo);
    }
#pragma unroll
    for (int i = 0; i < 16; ++i) klab::mma_f16(product[i & 3], a[i >> 2].hi, hi[i >> 2][i & 3]);
#pragma unroll
    for (int i = 0; i < 16; ++i) tile.c[first + (i >> 2)][i & 3] -= product[i >> 2][i & 3];
  }
}
