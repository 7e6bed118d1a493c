// A wide strip of 64 columns, held over its full height in the registers of a team of warpgroups.
//
// Rows come in bands of 32, dealt round the warpgroups from the bottom up; each keeps up to BANDS of them. The slots
// that are still updated are therefore always the first. A warp holds a quarter of the columns: lane 4g + t has columns
// 2g and 2g + 1 of those, in rows 2t and 2t + 1 of every eight. That is wgmma's layout for the strip's transpose.
//
// Defines: WARPS a block (4 or 8), BANDS (even), CLUSTER (blocks a team), and ROUNDED to allow the updates of
// rounded.cuh. Limit: 8·BANDS·WARPS·CLUSTER rows.
#pragma once

#include <klab/sync.cuh>

#include "../householder.cuh"
#include "../team.cuh"
#include "barriers.cuh"

constexpr int WIDE = 2 * WIDTH;
constexpr int BLOCK_GROUPS = WARPS / 4, GROUPS = BLOCK_GROUPS * CLUSTER;

using Band = float[16];  // [row octet][column][row]

__device__ __forceinline__ int group_index() { return BLOCK_GROUPS > 1 ? warp_index() >> 2 : 0; }
__device__ __forceinline__ int group_member() { return group_index() * CLUSTER + block_rank(); }
__device__ __forceinline__ void sync_group() { klab::barrier_sync(GROUP_BARRIERS + group_index(), 128); }

// Which 32 columns a warp holds. The second warpgroup has them the other way round, so that work on one half keeps all
// four of the SM's schedulers busy.
__device__ __forceinline__ int half_of(int warp) { return (warp >> 1 ^ (BLOCK_GROUPS > 1 ? warp >> 2 : 0)) & 1; }
__device__ __forceinline__ int own_half() { return half_of(warp_index()); }
__device__ __forceinline__ int own_quarter() { return 2 * own_half() + (warp_index() & 1); }
__device__ __forceinline__ int column_in_half() { return 16 * (warp_index() & 1) + 2 * (lane_index() >> 2); }

__device__ __forceinline__ float4 four_of(const Band& band, int i) {
  return {band[4 * i], band[4 * i + 1], band[4 * i + 2], band[4 * i + 3]};
}

__device__ __forceinline__ void set_four(Band& band, int i, float4 four) {
  band[4 * i] = four.x, band[4 * i + 1] = four.y, band[4 * i + 2] = four.z, band[4 * i + 3] = four.w;
}

// The compiler does not merge paths at a point where they have different labels.
template <int LABEL> __device__ __forceinline__ void keep_apart() {
#ifndef KLAB_HOST
  asm volatile("// %0" : : "n"(LABEL) : "memory");
#endif
}

// A band of one half, unrounded and as its two warps hold it.
using RawBand = float4[2][4 * 32];

__device__ __forceinline__ void write_raw(RawBand& raw, const Band& band) {
  float4* own = raw[warp_index() & 1] + lane_index();
#pragma unroll
  for (int i = 0; i < 4; ++i) own[32 * i] = four_of(band, i);
}

// Gives zeros unless the band `is_there`.
__device__ __forceinline__ void read_raw(Band& band, const RawBand& raw, bool is_there = true) {
  const float4* own = raw[warp_index() & 1] + lane_index();
#pragma unroll
  for (int i = 0; i < 4; ++i) set_four(band, i, is_there ? own[32 * i] : float4{});
}

struct WideStrip {
  Band c[BANDS];
  int lowest;  // the band in slot 0

  __device__ __forceinline__ explicit WideStrip(int rows) : lowest(ceil_div(rows, WIDTH) - 1 - group_member()) {}

  __device__ __forceinline__ static int column() { return WIDTH * own_half() + column_in_half(); }
  __device__ __forceinline__ int band(int slot) const { return lowest - slot * GROUPS; }

  // A lane's eight rows of a band: how far each lies below the first, and where its first column is kept.
  __device__ static constexpr int rows_down(int r) { return 8 * (r >> 1) + (r & 1); }
  __device__ static constexpr int place(int r) { return 4 * (r >> 1) + (r & 1); }

  // How many slots hold band `first` or one below it.
  __device__ __forceinline__ int slots_from(int first) const {
    return unsigned(max(lowest - first + GROUPS, 0)) / GROUPS;
  }

  // Calls `use` with one slot. Left to itself, the compiler would index the strip, and so move it to local memory.
  template <int BEGIN = 0, int END = BANDS, class Use> __device__ __forceinline__ void with_slot(int slot, Use use) {
    constexpr int MIDDLE = (BEGIN + END) / 2;
    if constexpr (END - BEGIN == 1) keep_apart<2 * BEGIN>(), use(c[BEGIN]), keep_apart<2 * BEGIN + 1>();
    else if (slot < MIDDLE) with_slot<BEGIN, MIDDLE>(slot, use);
    else with_slot<MIDDLE, END>(slot, use);
  }

  // `over_team` replaces each value in the first half of a Band by the largest that any warpgroup has there.
  // Returns whether the warp's columns have anything but zeros from band `depth` down.
  template <class OverTeam>
  __device__ __forceinline__ bool scale_columns(float (&unscale)[WIDE], int depth, OverTeam over_team) {
    Band largest = {};
    unsigned deep_bits = 0;
#pragma unroll
    for (int s = 0; s < BANDS; ++s) {
      unsigned bits = 0;
#pragma unroll
      for (int i = 0; i < 16; ++i) bits |= __float_as_uint(c[s][i]);
      deep_bits |= bits & -unsigned(band(s) >= depth);
    }
    largest[4] = deep_bits << 1 != 0;
#pragma unroll
    for (int i = 0; i < 16 * BANDS; ++i) largest[i & 3] = fmaxf(largest[i & 3], fabsf(c[i >> 4][i & 15]));
    over_team(largest);
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      float size = fmaxf(largest[2 * j], largest[2 * j + 1]);
      size = fmaxf(size, __shfl_xor_sync(ALL_LANES, size, 1));
      size = fmaxf(size, __shfl_xor_sync(ALL_LANES, size, 2));
      if ((lane_index() & 3) == 0) unscale[column() + j] = column_unscale(size);
      const float scale = column_scale(size);
#pragma unroll
      for (int i = 0; i < 8 * BANDS; ++i) c[i >> 3][place(i & 7) + 2 * j] *= scale;
    }
    return __any_sync(ALL_LANES, largest[4] != 0.0f);
  }
};
