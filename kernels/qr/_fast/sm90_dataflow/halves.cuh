// Factors half of a wide strip, and writes it as a panel.
//
// A half is *shallow* if it has nothing below the band under its corner: at the matrix's end, or because it and all
// columns before it came so. It is too nearly square for its Gram matrix, but so small that each block can take a copy.
#pragma once

#include <klab/trace.cuh>

#include "state.cuh"

// Whether the matrix has an entry below the band under a corner, in panel k or before it.
__device__ __forceinline__ bool is_deep_by(const OfWarpgroup& own, int k) {
  const bool in_second = own.is_deep[2] | own.is_deep[3];
  return uniform(own.saw_deep | own.is_deep[0] | own.is_deep[1] | (k & in_second));
}

__device__ __forceinline__ bool is_shallow_half(const OfWarpgroup& own, int m, int k) {
  const int rows = m - k * WIDTH;
  return rows < 2 * WIDTH || (rows > 2 * WIDTH && !is_deep_by(own, k));
}

// A shallow half's second band, in the warpgroup that holds it; and each block's copy of that.
__device__ __forceinline__ RawBand& second_band(Piece& piece) { return reinterpret_cast<RawBand&>(piece.v); }

__device__ __forceinline__ RawBand& copied_band(Shared& shared, int half) {
  return reinterpret_cast<RawBand&>(shared.rooms[0][half].piece.v[BAND_WORDS]);
}

// Writes half k & 1 to its piece: P as an operand and its top band unrounded; or, once it `is_factored`, V and T if
// columns follow, and the corner to H. A barrier of the warpgroup must follow.
__device__ __forceinline__ void write_half(Shared& shared, WideStrip& strip, int m, int n, int k, bool is_factored) {
  OfWarpgroup& own = shared.own();
  const int top = k * WIDTH, half = k & 1, active = strip.slots_from(k), below = strip.slots_from(k + 1);
  const bool publishes = top + WIDTH < n;
  Piece& piece = shared.room(half).piece;
  if (own_half() == half) {
    int slots = 0;
    float2 scale = {};
    if (is_factored) {
      const float* gains = shared.corner.gain + strip.column();
      slots = publishes ? below : 0, scale = {REFLECTOR_SCALE * gains[0], REFLECTOR_SCALE * gains[1]};
    } else {
      const bool is_shallow = is_shallow_half(own, m, k);
#pragma unroll 1
      for (int s = is_shallow ? strip.slots_from(k + 2) : below; s < active; ++s) {
        RawBand& raw = s < below ? second_band(piece) : shared.corner.top_band;
        strip.with_slot(s, [&](const Band& band) { write_raw(raw, band); });
      }
      if (!is_shallow) slots = active, scale = choose_scales(own.scales, strip, active);
    }
#pragma unroll
    for (int s = 0; s < BANDS; ++s) {
      if (s >= slots) break;
      write_operand(piece.v, active, s, strip.c[s], scale);
    }
    klab::fence_async_proxy();
  } else if (is_factored) {
    if (publishes) write_corner_operands(shared.corner, piece, active, active > below);
    klab::fence_async_proxy();
    float* h = own.h + (long long)top * n + half * WIDTH;
    store_corner(shared.corner, own.unscale + half * WIDTH, h, own.tau + top, m - top, n - top, n);
  }
}

// Gives the corner the team's sums: in warps 0 and 1 half of PᵀP, or the second band of a shallow half, and in the
// others the top band.
__device__ __forceinline__ void sum_half(Shared& shared, Phases& phases, const WideStrip& strip, int m, int k) {
  KLAB_PHASE("sum");
  OfWarpgroup& own = shared.own();
  const int half = k & 1, active = strip.slots_from(k), below = strip.slots_from(k + 1);
  const bool is_shallow = is_shallow_half(own, m, k);
  Piece& piece = shared.room(half).piece;
  Band w = {};
  if (!is_shallow) gram_share(w, own.scales, Operands(piece, active).v(), active);
  if (warp_index() & 2) read_raw(w, shared.corner.top_band, active > below);
  else if (is_shallow) read_raw(w, second_band(piece), below > strip.slots_from(k + 2));
  {
    KLAB_WAIT("team");
    shared.exchange.combine(phases.exchanges++, warp_index() & 3, w, Add());
  }
  if (is_shallow && warp_index() < 2) write_raw(copied_band(shared, half), w);
  else if (group_index() == 0) start_corner(shared.corner, w);
  sync_group();
}

// Fills in the corner, and leaves the raw tails below it in the strip.
__device__ __forceinline__ void factor_half(Shared& shared, WideStrip& strip, int m, int n, int k) {
  KLAB_PHASE("factor a half", k);
  OfWarpgroup& own = shared.own();
  Corner& corner = shared.corner;
  const int rows = m - k * WIDTH, half = k & 1, below = strip.slots_from(k + 1);
  const bool is_shallow = is_shallow_half(own, m, k);
  Piece& piece = shared.room(half).piece;
  Band w = {};

  if (!is_shallow && factor_corner(corner, half)) {
    KLAB_PHASE("make the tails");
    const Operand p = Operands(piece, strip.slots_from(k)).v();
    const float2 factor = own_half() == half ? tail_coefficients(w, corner, own.scales, half) : float2{};
    add_product(strip, below, p, w, factor);
    sync_group();
    return;
  }

  KLAB_PHASE("by columns");
  const Below lies = !is_shallow ? Below::in_team : rows > WIDTH ? Below::in_copy : Below::nowhere;
  const bool publishes = (k + 1) * WIDTH < n;
  const int steps = publishes ? WIDTH : min(rows, WIDTH);
  RawBand& copy = copied_band(shared, half);
  if (lies == Below::in_copy && warp_index() < 2) read_raw(w, copy);
  Tails& tails = reinterpret_cast<Tails&>(piece.t);
  if (lies == Below::nowhere && !publishes) factor_last_corner(corner, rows);
  else factor_columns(shared.column_sums, tails, corner, strip, below, half, steps, lies, w);
  if (lies == Below::in_copy && warp_index() < 2) write_raw(copy, w);
  __syncthreads();
  if (lies == Below::in_copy) {
    if (own_half() == half && below > strip.slots_from(k + 2))
      strip.with_slot(below - 1, [&](Band& band) { read_raw(band, copy); });
    __syncthreads();
  }
}
