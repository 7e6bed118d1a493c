// The two serial steps, eight columns at a time: factoring a diagonal tile, and solving a tile below it. Within an
// octet they substitute in float32; later octets are updated on tensor cores. (Multiplying by an explicit inverse
// would be quicker, but fails on matrices that LAPACK factors.)
#pragma once

#include <klab/math.cuh>
#include <klab/sync.cuh>

#include "_tile_update.cuh"

// Eight finished columns: for each row, four pairs of columns split into {hi, lo}.
struct __align__(16) SplitOctet {
  uint2 pairs[TILE][4];

  __device__ __forceinline__ uint2 of_lane(int first_row) const {
    return pairs[first_row + (threadIdx.x >> 2 & 7)][threadIdx.x & 3];
  }
};

// A factored diagonal tile, as the tiles below it read it. Its 8 × 8 blocks on the diagonal are plain floats.
using Corner = SplitOctet[8];

// result = c − own·theirsᵀ. With hi and lo side by side along the sum, two instructions give all four products.
__device__ __forceinline__ void subtract_rank_eight(float (&result)[4], const float (&c)[4], const uint2 (&own)[2],
                                                    uint2 theirs) {
  float product[4] = {};
  klab::mma_f16(product, {own[0].y, own[1].y, own[0].x, own[1].x}, {theirs.x, theirs.y});
  klab::mma_f16(product, {own[0].x, own[1].x, own[0].y, own[1].y}, {theirs.x, theirs.y});
#pragma unroll
  for (int i = 0; i < 4; ++i) result[i] = c[i] - product[i];
}

// Every thread factors the 8 × 8 block on the diagonal for itself, which needs no exchange at all, and solves one
// row against it on the way. Returns how many pivots are positive before the first that is not.
__device__ __forceinline__ int factor_octet(const Octet& raw, int first_row, float (&x)[8]) {
  float block[8][8];
#pragma unroll
  for (int row = 0; row < 8; ++row) raw.read(first_row + row, block[row]);
#pragma unroll
  for (int k = 0; k < 8; ++k) {
    const float inverse = klab::rsqrt_approx(block[k][k]);
    x[k] *= inverse;
#pragma unroll
    for (int row = k + 1; row < 8; ++row) {
      block[row][k] *= inverse;
#pragma unroll
      for (int column = row; column > k; --column)
        block[row][column] = fmaf(-block[row][k], block[column][k], block[row][column]);
      x[row] = fmaf(-x[k], block[row][k], x[row]);
    }
  }
  int good = 8;
  if (!(block[7][7] > 0.0f))  // a bad pivot makes every later one NaN or −∞
#pragma unroll
    for (int k = 7; k >= 0; --k) good = block[k][k] > 0.0f ? good : k;
  return good;
}

struct FactorSpace {
  Octet raw;
  SplitOctet solved;
};

// Also writes `corner`, unless it is null; `results` is room for eight Octets. The last warp returns the first column
// whose pivot is not positive, counted from 1, or else 0. With LEAVE_EARLY a warp returns as soon as its own rows are
// finished; compute-sanitizer then loses track of the barriers, so the block must share nothing more afterwards.
template <bool LEAVE_EARLY>
__device__ __forceinline__ int factor_diagonal(Tile& tile, FactorSpace& space, Octet* results, SplitOctet* corner) {
  const int octets = lower_octets(), row = tile_row(threadIdx.x & 1), run = threadIdx.x >> 1 & 1;
  int failed_at = 0;
  space.raw.post(tile.c[0]);
  // The current octet is always moved to the front, so the loop needs no unrolling and stays in the instruction cache.
#pragma unroll 1
  for (int octet = 0;; ++octet) {
    const int threads_left = LEAVE_EARLY ? THREADS - 32 * (octet / 2) : THREADS;
    klab::barrier_sync(1, threads_left);
    float x[8];
    space.raw.read(row, x);
    const int good = factor_octet(space.raw, 8 * octet, x);
    const float4 four = run ? make_float4(x[4], x[5], x[6], x[7]) : make_float4(x[0], x[1], x[2], x[3]);
    uint4 words;
    split(four.x, four.y, words.x, words.y);
    split(four.z, four.w, words.z, words.w);
    reinterpret_cast<uint4*>(space.solved.pairs[row])[run] = words;
    klab::barrier_sync(1, threads_left);

    const auto keep = [&] {
      results[octet].runs[run][row] = four;
      const uint4 plain = {__float_as_uint(four.x), __float_as_uint(four.y), __float_as_uint(four.z),
                           __float_as_uint(four.w)};
      if (corner && row / 8 >= octet)
        reinterpret_cast<uint4*>(corner[octet].pairs[row])[run] = row / 8 > octet ? words : plain;
      if (good < 8 && !failed_at) failed_at = 8 * octet + good + 1;
    };
    if (octet + 1 == octets) {
      keep();
      break;
    }
    const uint2 own[2] = {space.solved.of_lane(8 * octets - 16), space.solved.of_lane(8 * octets - 8)};
    uint2 theirs[8];
#pragma unroll
    for (int later = 1; later < 8; ++later) theirs[later] = space.solved.of_lane(8 * min(octet + later, 7));
    keep();  // while those loads are under way
#pragma unroll
    for (int later = 1; later < 8; ++later) subtract_rank_eight(tile.c[later - 1], tile.c[later], own, theirs[later]);
    space.raw.post(tile.c[0]);
  }
  for (int barrier = 2 * octets; !LEAVE_EARLY && barrier < 16; ++barrier) klab::barrier_sync(1, THREADS);
  __syncwarp();
#pragma unroll
  for (int octet = 0; octet < 8; ++octet)
    if (octet < octets) results[octet].take(tile.c[octet]);
  return failed_at;
}

// Substitution within one octet. Each of the four lanes that share two rows solves its own two columns in turn.
__device__ __forceinline__ void solve_octet(float (&c)[4], const float2 (&block)[8][4]) {
  const int t = threadIdx.x & 3;
  const float2 *first_row = block[2 * t], *second_row = block[2 * t + 1];
  const float first_inverse = klab::rcp_approx(first_row[t].x), second_inverse = klab::rcp_approx(second_row[t].y);
  const float between = second_row[t].x;
  float x[4];
#pragma unroll
  for (int owner = 0; owner < 4; ++owner) {
#pragma unroll
    for (int row = 0; row < 4; row += 2) {
      x[row] = c[row] * first_inverse;
      x[row + 1] = fmaf(-x[row], between, c[row + 1]) * second_inverse;
    }
    if (owner == 3) break;
    const float2 weights[2] = {first_row[owner], second_row[owner]};
#pragma unroll
    for (int row = 0; row < 4; row += 2) {
      const float first = __shfl_sync(ALL_LANES, x[row], owner, 4),
                  second = __shfl_sync(ALL_LANES, x[row + 1], owner, 4);
#pragma unroll
      for (int column = 0; column < 2; ++column)
        if (t > owner)
          c[row + column] = fmaf(-second, weights[column].y, fmaf(-first, weights[column].x, c[row + column]));
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) c[i] = x[i];
}

// tile ← tile·corner⁻ᵀ, which also goes to `operand`. Each warp works alone.
__device__ __forceinline__ void solve_below(Tile& tile, const Corner& corner, Operand& operand) {
#pragma unroll
  for (int octet = 0; octet < 8; ++octet) {
    solve_octet(tile.c[octet], reinterpret_cast<const float2(&)[8][4]>(corner[octet].pairs[8 * octet]));
    uint2 own[2];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      split(tile.c[octet][2 * half], tile.c[octet][2 * half + 1], own[half].x, own[half].y);
#pragma unroll
    for (int later = octet + 1; later < 8; ++later)
      subtract_rank_eight(tile.c[later], tile.c[later], own, corner[octet].of_lane(8 * later));
    put_octet(operand, octet, own);
  }
}
