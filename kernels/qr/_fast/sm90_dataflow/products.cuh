// The split products of a wide strip by wgmma, all transposed: the strip is the operand in registers, and the panel the
// one in shared memory. Tensor cores truncate as they add, so small terms are summed first or apart.
#pragma once

#include "panels.cuh"

// A left operand, 16 deep at a time.
struct SplitBand {
  unsigned hi[2][4], lo[2][4];

  __device__ __forceinline__ void set(const Band& band) {
#pragma unroll
    for (int i = 0; i < 8; ++i) split(band[2 * i], band[2 * i + 1], hi[i >> 2][i & 3], lo[i >> 2][i & 3]);
#pragma unroll
    for (int half = 0; half < 2; ++half) klab::wgmma_settle(hi[half]), klab::wgmma_settle(lo[half]);
  }
};

// Where an operand is, as the tensor cores are told. A product takes it 16 deep, and so a `half` at a time.
struct Operand {
  unsigned start, octet;  // its address and the distance between its column octets, in units of 16 bytes

  // For products that sum over a band's rows. Its 32 columns of hi are followed by their lo.
  __device__ __forceinline__ klab::Descriptor over_rows(int band, int half, int lo = 0) const {
    const int words = band * OCTET_WORDS + 2 * half * MATRIX_WORDS;
    return {start + (MATRIX_WORDS / 4 << 16) + 4 * lo * octet + words / 4, octet};
  }

  // For products that sum over a band's columns.
  __device__ __forceinline__ klab::Descriptor over_columns(int band, int half, int lo = 0) const {
    return {start + (octet << 16) + (4 * lo + 2 * half) * octet + band * OCTET_WORDS / 4, MATRIX_WORDS / 4};
  }
};

// Those of a piece with so many bands.
struct Operands {
  unsigned both;

  // Each product converts it anew unless a shuffle has just made it uniform. The lane keeps that shuffle alive.
  __device__ __forceinline__ Operands(const Piece& piece, int bands)
      : both(uniform(klab::wgmma_descriptor(&piece, bands * 4 * OCTET_WORDS, 0).low + lane_index())) {}

  __device__ __forceinline__ Operand t() const { return {both & 0xffff, OCTET_WORDS / 4}; }

  // If there is no band, T stands in for one.
  __device__ __forceinline__ Operand v() const { return {t().start + (both >> 16 ? BAND_WORDS / 4 : 0), both >> 16}; }
};

// Calls `start` with each of the first `count` slots, and at least one, and `finish` with the last. Each path waits for
// its own products: one that is under way where paths join would keep its registers to the end.
template <int SLOT = 0, class Start, class Finish>
__device__ __forceinline__ void in_turn(int count, Start start, Finish finish) {
  start(SLOT);
  if constexpr (SLOT + 1 < BANDS)
    if (SLOT + 1 < count) return in_turn<SLOT + 1>(count, start, finish);
  klab::wgmma_wait<0>();
  finish(SLOT);
  keep_apart<SLOT>();
}

// This warpgroup's rows' share of W = VᵀC. It calls `meanwhile` once. Each band is split while the last is multiplied.
template <class Meanwhile>
__device__ __forceinline__ void project(Band& w, const WideStrip& strip, int active, Operand v, Meanwhile meanwhile) {
  float by_hi[32] = {};  // of the operand's hi, and then its lo
  Band by_lo = {};
  const auto start = [&](int s) {
    if (s > 1) klab::wgmma_wait<1>();
    SplitBand a;
    a.set(strip.c[s]);
    klab::wgmma_fence();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      klab::wgmma_f16(by_lo, a.lo[half], v.over_rows(s, half), s || half);
      klab::wgmma_f16(by_hi, a.hi[half], v.over_rows(s, half), s || half);
    }
    klab::wgmma_commit();
    if (s == 0) meanwhile();
  };
  in_turn(active, start, [&](int) { klab::wgmma_settle(by_hi), klab::wgmma_settle(by_lo); });
  const float factor = active ? REFLECTOR_UNSCALE : 0.0f;
#pragma unroll
  for (int i = 0; i < 16; ++i) w[i] = (by_hi[i] + (by_hi[16 + i] + by_lo[i])) * factor;
}

constexpr int ACROSS = klab::wgmma_transposed_b;

// Starts `left` times a band, summed over the band's rows or else ACROSS its columns.
template <int OPTIONS>
__device__ __forceinline__ void start_product(Band& product, const SplitBand& left, Operand right, int band) {
  const auto part = [&](int half, int lo) {
    return OPTIONS == ACROSS ? right.over_columns(band, half, lo) : right.over_rows(band, half, lo);
  };
  klab::wgmma_fence();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    klab::wgmma_f16<OPTIONS>(product, left.lo[half], part(half, 0), half);
    klab::wgmma_f16<OPTIONS>(product, left.hi[half], part(half, 1));
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) klab::wgmma_f16<OPTIONS>(product, left.hi[half], part(half, 0));
  klab::wgmma_commit();
}

// W ← TᵀW.
__device__ __forceinline__ void multiply_by_t(Band& w, Operand t) {
  SplitBand operand;
  operand.set(w);
  start_product<0>(w, operand, t, 0);
  klab::wgmma_wait<0>();
  klab::wgmma_settle(w);
}

// Adds an operand's bands times Y to the first `active` slots, with a factor for each of the lane's columns. Each band
// is added while the next is multiplied.
__device__ __forceinline__ void add_product(WideStrip& strip, int active, Operand v, const Band& y, float2 factor) {
  if (active == 0) return;
  SplitBand operand;
  operand.set(y);
  Band products[BANDS] = {};
  const auto add = [&](int s) {
    klab::wgmma_settle(products[s]);
#pragma unroll
    for (int i = 0; i < 16; ++i) strip.c[s][i] = fmaf(products[s][i], i & 2 ? factor.y : factor.x, strip.c[s][i]);
  };
  const auto start = [&](int s) {
    start_product<ACROSS>(products[s], operand, v, s);
    if (s > 0) klab::wgmma_wait<1>(), add(s - 1);
  };
  in_turn(active, start, add);
}
