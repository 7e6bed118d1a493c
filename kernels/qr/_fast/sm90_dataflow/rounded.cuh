// A panel applied with one fp16 product in place of three, where the published gate allows that. T keeps its lo.
//
// Rounding to 11 bits changes a column a by about 7e-4·‖a‖₂, spread over all its m rows, and the gate allows a 1-norm
// of 20·max(m, n)·ε·‖a‖₁. So a strip rounds only if no column of it is concentrated in a few rows.
#pragma once

#include "products.cuh"

// A column may round if max(m, n)·‖a‖₁ is at least this times √m·‖a‖₂. It then uses about 0.7 of the gate.
constexpr float LEAST_SPREAD = 360.0f;

// Each warp of a warpgroup has its say.
struct __align__(4) Votes {
  bool of_warp[4];

  __device__ __forceinline__ bool all() const { return uniform(of_warp[0] & of_warp[1] & of_warp[2] & of_warp[3]); }
};

// A vote takes the second half of a Band through the exchange that finds the columns' largest entries: four sums of
// sizes and four of squares. They are negated, which tells them from what is no sum.
struct LargestOrSum {
  __device__ float operator()(float a, float b) const { return __float_as_int(a) < 0 ? a + b : fmaxf(a, b); }
};

__device__ __forceinline__ void add_norms(Band& values, const WideStrip& strip) {
  float sums[8] = {};
#pragma unroll
  for (int i = 0; i < 16 * BANDS; ++i) {
    const float entry = strip.c[i >> 4][i & 15];
    sums[i & 3] += fabsf(entry), sums[4 + (i & 3)] += entry * entry;
  }
#pragma unroll
  for (int i = 0; i < 8; ++i) values[8 + i] = copysignf(sums[i], -1.0f);
}

// The warpgroup calls this with the team's `values`, and then passes a barrier. Columns whose squares may have left
// float32's range do not round.
__device__ __forceinline__ void vote_on_rounding(Votes& votes, const Band& values, int m, int n) {
  float totals[4];  // the lane's two columns' sizes, and their squares
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    totals[j] = -values[8 + 2 * j] - values[8 + 2 * j + 1];
    totals[j] += __shfl_xor_sync(ALL_LANES, totals[j], 1);
    totals[j] += __shfl_xor_sync(ALL_LANES, totals[j], 2);
  }
  const auto is_spread = [&](int j) {
    const float allowed = max(m, n) * (1.0f / LEAST_SPREAD) * totals[j], squares = totals[2 + j];
    return totals[j] == 0.0f || (squares > 1e-30f && squares < 1e30f && allowed * allowed >= m * squares);
  };
  const bool vote = __all_sync(ALL_LANES, is_spread(0) && is_spread(1));
  if (lane_index() == 0) votes.of_warp[warp_index() & 3] = vote;
}

// A left operand, 16 deep at a time.
struct RoundedBand {
  unsigned halves[2][4];

  __device__ __forceinline__ RoundedBand(const Band& band, float factor) {
#pragma unroll
    for (int i = 0; i < 8; ++i) halves[i >> 2][i & 3] = klab::pack_f16(factor * band[2 * i], factor * band[2 * i + 1]);
#pragma unroll
    for (int half = 0; half < 2; ++half) klab::wgmma_settle(halves[half]);
  }
};

// As `project`.
template <class Meanwhile>
__device__ __forceinline__ void project_rounded(Band& w, const WideStrip& strip, int active, Operand v,
                                                Meanwhile meanwhile) {
  Band sum = {};
  const auto start = [&](int s) {
    const RoundedBand a(strip.c[s], 1.0f);
    klab::wgmma_fence();
#pragma unroll
    for (int half = 0; half < 2; ++half) klab::wgmma_f16(sum, a.halves[half], v.over_rows(s, half), s || half);
    klab::wgmma_commit();
    if (s == 0) meanwhile();
  };
  in_turn(active, start, [&](int) { klab::wgmma_settle(sum); });
#pragma unroll
  for (int i = 0; i < 16; ++i) w[i] = sum[i] * (active ? REFLECTOR_UNSCALE : 0.0f);
}

// As `multiply_by_t`.
__device__ __forceinline__ void multiply_rounded_by_t(Band& w, Operand t) {
  const RoundedBand operand(w, 1.0f);
  klab::wgmma_fence();
#pragma unroll
  for (int i = 0; i < 4; ++i) klab::wgmma_f16(w, operand.halves[i % 2], t.over_rows(0, i % 2, i < 2), i);
  klab::wgmma_commit();
  klab::wgmma_wait<0>();
  klab::wgmma_settle(w);
}

// As `add_product`. The tensor cores add to the strip itself: their truncation is far below the operands' rounding.
__device__ __forceinline__ void add_rounded_product(WideStrip& strip, int active, Operand v, const Band& y,
                                                    float factor) {
  if (active == 0) return;
  const RoundedBand operand(y, factor);
  const auto settle = [&](int = 0) {
#pragma unroll
    for (int s = 0; s < BANDS; ++s) klab::wgmma_settle(strip.c[s]);
  };
  const auto start = [&](int s) {
    klab::wgmma_fence();
#pragma unroll
    for (int half = 0; half < 2; ++half)
      klab::wgmma_f16<ACROSS>(strip.c[s], operand.halves[half], v.over_columns(s, half));
    klab::wgmma_commit();
  };
  settle();
  in_turn(active, start, settle);
}
