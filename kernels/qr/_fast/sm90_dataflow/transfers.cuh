// How a warpgroup's rows of a strip come from A and go to H.
#pragma once

#include <klab/copy.cuh>
#include <klab/wgmma.cuh>

#include "strip.cuh"

// A strip comes in through shared memory, in two parts: direct loads would need room in L1, of which little is left.
constexpr int PART_SLOTS = BANDS / 2;
using Staging = float[PART_SLOTS][WIDTH][WIDE + 4];

// A strip of A, with the columns to its right. Two warps call these functions.
struct Source {
  const float* first;
  int rows, columns;
  long long row_stride, column_stride;

  // Starts to copy a part.
  __device__ __forceinline__ void stage(Staging& staging, const WideStrip& strip, int part) const {
    const bool in_fours = column_stride == 1 && (size_t(first) / sizeof(float) | row_stride | columns) % 4 == 0;
    if (in_fours) stage_by<4>(staging, strip, part);
    else stage_by<1>(staging, strip, part);
    klab::cp_async_commit();
  }

  template <int AT_ONCE>
  __device__ __forceinline__ void stage_by(Staging& staging, const WideStrip& strip, int part) const {
    constexpr int ROWS_AT_ONCE = 64 * AT_ONCE / WIDE;
    const int own_row = (threadIdx.x & 63) * AT_ONCE / WIDE, own_column = threadIdx.x * AT_ONCE % WIDE;
#pragma unroll 1
    for (int s = 0; s < PART_SLOTS; ++s) {
      const int row = strip.band(part * PART_SLOTS + s) * WIDTH + own_row;
      const int inside = row >= 0 && own_column < columns ? rows - row : 0;
      const float* from = first + row * row_stride + own_column * (AT_ONCE == 4 ? 1 : column_stride);
#pragma unroll(AT_ONCE == 4 ? 8 : 4)
      for (int down = 0; down < WIDTH; down += ROWS_AT_ONCE, from += ROWS_AT_ONCE * row_stride) {
        from = klab::computed_once(from);
        float* to = &staging[s][own_row + down][own_column];
        if (AT_ONCE == 4) klab::cp_async_16(to, from, down < inside);
        else klab::cp_async_4(to, from, down < inside);
      }
    }
  }

  // Brings the rows of the warpgroup whose last band is `lowest` as far as L2, if they are contiguous.
  __device__ __forceinline__ void prefetch(int lowest) const {
    const int column = WIDTH * (threadIdx.x & 1), inside = column_stride == 1 && column < columns ? rows : 0;
#pragma unroll 1
    for (int band = lowest; band >= 0; band -= GROUPS) {
      const int row = band * WIDTH + (threadIdx.x >> 1 & 31);
      if (row < inside) klab::prefetch_l2(first + row * row_stride + column);
    }
  }
};

// The warpgroup calls this for each part in turn.
template <int PART> __device__ __forceinline__ void take_part(WideStrip& strip, const Staging& staging) {
  // Left in the pairs that they were read in, the values would fragment the registers until some spill.
  const float one = strip.lowest >= -GROUPS;
  const int column = strip.column();
  klab::cp_async_wait<1 - PART>();
  sync_group();
#pragma unroll
  for (int s = 0; s < PART_SLOTS; ++s) {
    Band& band = strip.c[PART * PART_SLOTS + s];
#pragma unroll
    for (int r = 0; r < 8; ++r) {
      const float* line = staging[s][2 * (lane_index() & 3) + strip.rows_down(r)];
      const float2 pair = *reinterpret_cast<const float2*>(line + column);
      band[strip.place(r)] = pair.x * one, band[strip.place(r) + 2] = pair.y * one;
    }
  }
}

// A strip of H, with the columns to its right.
struct Destination {
  float* first;
  int rows, columns, row_stride;

  // A warp writes its bands but for the one on its half's `diagonal`: R above it, V below.
  __device__ __forceinline__ void store(WideStrip& strip, int diagonal, float2 unscale, float2 gain) const {
    const int column = strip.column();
    const bool has_both = column + 1 < columns;  // or else the second value is overwritten by the first
#pragma unroll 1
    for (int s = 0; strip.band(s) >= 0; ++s) {
      if (strip.band(s) == diagonal) continue;
      const float2 factor = strip.band(s) < diagonal ? unscale : gain;
      Band values = {};
      strip.with_slot(s, [&](const Band& band) {
#pragma unroll
        for (int i = 0; i < 16; ++i) values[i] = band[i] * (i & 2 ? factor.y : factor.x);
        klab::wgmma_settle(values);  // or the slots would be copied, and then multiplied
      });
      const int row = strip.band(s) * WIDTH + 2 * (lane_index() & 3), inside = column < columns ? rows - row : 0;
      float* top = klab::computed_once(first + (long long)row * row_stride + column);
      const auto write_rows = [&](bool is_aligned) {
#pragma unroll
        for (int r = 0; r < 8; ++r) {
          const float2 pair = {values[strip.place(r)], values[strip.place(r) + 2]};
          float* to = top + (long long)strip.rows_down(r) * row_stride;
          if (strip.rows_down(r) >= inside) continue;
          if (is_aligned) *reinterpret_cast<float2*>(to) = pair;
          else to[has_both] = pair.y, to[0] = pair.x;
        }
      };
      if (row_stride % 2 == 0) write_rows(true);
      else write_rows(false);
    }
  }
};
