// What goes into the corner from half of a wide strip, P, and what comes back.
#pragma once

#include "corner.cuh"
#include "products.cuh"

// Updates may have shrunk a column, so each warpgroup scales its own rows of it anew, to a norm of about 2^12.
constexpr int OPERAND_EXPONENT = 12;

struct __align__(16) OperandScales {
  float squares[WIDTH], unscale[WIDTH];
};

// A Band that a product made has the lane's two columns times each column of the operand. Value i belongs to this one.
__device__ __forceinline__ int column_across(int i) {
  return column_at(8 * (i >> 2)) + 4 * (lane_index() & 3) + 2 * (i & 1);
}

// The warps that hold P call this. Returns the scales of the lane's columns.
__device__ __forceinline__ float2 choose_scales(OperandScales& scales, const WideStrip& strip, int active) {
  float sums[4] = {};
#pragma unroll
  for (int s = 0; s < BANDS; ++s) {
    if (s >= active) break;
    const Band& c = strip.c[s];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sums[i] += c[i] * c[i] + c[4 + i] * c[4 + i] + c[8 + i] * c[8 + i] + c[12 + i] * c[12 + i];
  }
  float scale[2];
#pragma unroll
  for (int j = 0; j < 2; ++j) {
    float square = sums[2 * j] + sums[2 * j + 1];
    square += __shfl_xor_sync(ALL_LANES, square, 1);
    square += __shfl_xor_sync(ALL_LANES, square, 2);
    const int exponent = (exponent_of(square) >> 1) - OPERAND_EXPONENT;
    if ((lane_index() & 3) == 0)
      scales.squares[column_in_half() + j] = square, scales.unscale[column_in_half() + j] = power_of_two(exponent);
    scale[j] = power_of_two(-exponent);
  }
  return {scale[0], scale[1]};
}

// Gives warps 0 and 1 this warpgroup's share of an X for which X + Xᵀ = PᵀP. Terms of one sign would pile up
// truncation, so even and odd bands are summed apart.
__device__ __forceinline__ void gram_share(Band& share, const OperandScales& scales, Operand p, int active) {
  if (active == 0) return;
  float sums[2][32] = {};
  const auto start = [&](int s) {
    klab::wgmma_fence();
#pragma unroll
    for (int half = 0; half < 2; ++half) klab::wgmma_f16(sums[s % 2], p.over_rows(s, half), p.over_rows(s, half));
    klab::wgmma_commit();
  };
  const auto settle = [&](int = 0) { klab::wgmma_settle(sums[0]), klab::wgmma_settle(sums[1]); };
  settle();
  in_turn(active, start, settle);
  if (warp_index() & 2) return;
  const int first = column_in_half();
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    // The diagonal, which truncation would bias, was summed apart.
    const int column = first + (i >> 1 & 1), other = column_across(i);
    const float sum = fmaf(0.5f, sums[0][i] + sums[1][i], sums[0][16 + i] + sums[1][16 + i]);
    const float entry = sum * scales.unscale[column] * scales.unscale[other];
    share[i] = column == other ? 0.5f * scales.squares[column] : entry;
  }
}

// The first warpgroup calls this with the team's sums: of X in warps 0 and 1, and of P₁ in the others.
__device__ __forceinline__ void start_corner(Corner& corner, const Band& sum) {
  const int first = column_in_half();
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int column = first + (i >> 1 & 1);
    if (warp_index() & 2) corner.top[column][8 * (i >> 2) + 2 * (lane_index() & 3) + (i & 1)] = sum[i];
    else corner.half_gram[column][column_across(i)] = sum[i];
  }
}

// Makes Y such that adding the operand of P times Y, times the factors that it returns, leaves the raw tails.
__device__ __forceinline__ float2 tail_coefficients(Band& y, const Corner& corner, const OperandScales& scales,
                                                    int half) {
  constexpr float SCALE = 1 << 2 * OPERAND_EXPONENT;
  const int first = column_in_half();
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const int column = first + (i >> 1 & 1), other = column_across(i);
    const float entry = corner.v[column][other] * SCALE * scales.unscale[other];
    y[i] = other < column ? entry : 0.0f;
  }
  const auto factor = [&](int j) {
    const float gain = corner.gain[WIDTH * half + first + j];
    return gain != 0.0f ? klab::rcp_approx(gain) * (1.0f / SCALE) : 0.0f;
  };
  return {factor(0), factor(1)};
}

// Two warps write T, and V₁ as the last of the piece's `bands` if they `have_top`: two row octets each.
__device__ __forceinline__ void write_corner_operands(const Corner& corner, Piece& piece, int bands, bool have_top) {
#pragma unroll 1
  for (int octet = warp_index() & 1; octet < 4; octet += 2) {
    const int row = 8 * octet + 2 * (lane_index() & 3);
    Band of_both;  // all reads come first, since the compiler must assume that the writes change them
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = column_at(8 * (i >> 1)) + 2 * (lane_index() >> 2), below = row + (i & 1) - column;
      const float v = corner.v[column][row + (i & 1)];
      of_both[i] = corner.t[column_at(row) + 2 * (i & 1)][column];
      of_both[8 + i] = REFLECTOR_SCALE * (below > 0 ? v : float(below == 0));
    }
    const auto write = [&](unsigned* operand, int of_bands, int first) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        unsigned* word = operand + (of_bands * (i + 1) - 1) * OCTET_WORDS + MATRIX_WORDS * octet + lane_index();
        split(of_both[first + 2 * i], of_both[first + 2 * i + 1], word[0], word[4 * of_bands * OCTET_WORDS]);
      }
    };
    write(piece.t, 1, 0);
    if (have_top) write(piece.v, bands, 8);
  }
}

// Two warps of each of the team's warpgroups write the corner of H that starts at `first`, and its taus. `rows` and
// `columns` count from there.
__device__ __forceinline__ void store_corner(const Corner& corner, const float* unscale, float* first, float* tau,
                                             int rows, int columns, long long row_stride) {
  constexpr int TEAM = 2 * GROUPS, ROWS_A_WARP = (WIDTH + TEAM - 1) / TEAM;
  const int lane = lane_index(), own_row = 2 * group_member() + (warp_index() & 1), end = min(rows, WIDTH);
  if (lane >= columns) return;
  float entries[ROWS_A_WARP];
#pragma unroll
  for (int i = 0; i < ROWS_A_WARP; ++i) {
    const int row = min(own_row + i * TEAM, end - 1);
    entries[i] = *(lane < row ? &corner.v[lane][row] : &corner.r[row][lane]) * (lane < row ? 1.0f : unscale[lane]);
  }
  if (lane < rows && own_row == 0) *klab::computed_once(tau + lane) = corner.tau[lane];
  first = klab::computed_once(first + own_row * row_stride + lane);
#pragma unroll
  for (int i = 0; i < ROWS_A_WARP; ++i)
    if (own_row + i * TEAM < end) first[i * TEAM * row_stride] = entries[i];
}
