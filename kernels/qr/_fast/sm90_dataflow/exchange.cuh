// Combines a Band over the warpgroups of a team. A warp needs only one warp of each other group, so no block waits.
#pragma once

#include <klab/mailbox.cuh>

#include "strip.cuh"

constexpr int MESSAGES = 4 * 32;  // a warp's Band, as float4

struct Exchange {
#if WARPS > 4
  float4 posted[2][WARPS][MESSAGES];  // two in turn
#endif
#if CLUSTER > 1
  static_assert(WARPS == 8);
  // Two blocks use a warp's two boxes in turn. More use one for the shares and one for the results.
  float4 boxes[4][2][MESSAGES];
  unsigned long long filled[4][2];
#endif

  // One thread calls this, before a barrier of the team.
  __device__ __forceinline__ void start() {
#if CLUSTER > 1
    for (int i = 0; i < 8; ++i) klab::mailbox_init(&filled[i >> 1][i & 1], MESSAGES);
#endif
  }

  // Combines the values of the warps that name the same `quarter`; all get the same bits. Rounds count from 0.
  template <class Combine>
  __device__ __forceinline__ void combine(int round, int quarter, Band& values, Combine combine_two) {
#if WARPS > 4
    const auto combine = [&](float4 a, float4 b) -> float4 {
      return {combine_two(a.x, b.x), combine_two(a.y, b.y), combine_two(a.z, b.z), combine_two(a.w, b.w)};
    };
    const unsigned lane = lane_index();
    const int group = group_index();
    float4* own = posted[round & 1][4 * group + quarter] + lane;
    const float4* other = posted[round & 1][4 * (group ^ 1) + quarter] + lane;
#if CLUSTER <= 2
    // First within the block.
    const auto combine_with = [&](const float4* others) {
#pragma unroll
      for (int i = 0; i < 4; ++i) set_four(values, i, combine(four_of(values, i), others[32 * i]));
    };
#pragma unroll
    for (int i = 0; i < 4; ++i) own[32 * i] = four_of(values, i);
    klab::barrier_sync(PAIR_BARRIERS + quarter, 64);
    combine_with(other);
#endif
#if CLUSTER == 2
    // Two blocks swap all their values.
    const int box = round & 1;
    if (group == 0) {
      klab::mailbox_expect(&filled[quarter][box], MESSAGES);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float4* place = boxes[quarter][box] + 32 * i + lane;
        klab::mailbox_send(place, four_of(values, i), &filled[quarter][box], block_rank() ^ 1);
      }
    }
    klab::cluster_wait(&filled[quarter][box], round >> 1);
    combine_with(boxes[quarter][box] + lane);
#elif CLUSTER > 2
    // Each block combines a share and sends it to all, so it moves the same bytes in a cluster of any size.
    constexpr int SHARE = MESSAGES / CLUSTER;
    const auto send = [&](int box, int i, float4 message) {
      float4* place = boxes[quarter][box] + block_rank() * SHARE + lane % SHARE;
      klab::mailbox_send(place, message, &filled[quarter][box], (32 * i + lane) / SHARE);
    };

    // Each warpgroup combines half of the block's values, and sends those.
    const auto of_half = [&](int half, int i) { return half ? four_of(values, 2 + i) : four_of(values, i); };
#pragma unroll
    for (int i = 0; i < 2; ++i) own[32 * i] = of_half(group ^ 1, i);
    klab::barrier_sync(PAIR_BARRIERS + quarter, 64);
    const float4 of_block[2] = {combine(of_half(group, 0), other[0]), combine(of_half(group, 1), other[32])};
#pragma unroll
    for (int i = 0; i < 2; ++i) send(0, 2 * group + i, of_block[i]);

    if (group == 0) {
      klab::mailbox_expect(&filled[quarter][0], MESSAGES);
      klab::mailbox_expect(&filled[quarter][1], MESSAGES);
      klab::cluster_wait(&filled[quarter][0], round);
      const float4* shares = boxes[quarter][0] + lane;
      float4 all = combine(combine(shares[0], shares[32]), combine(shares[64], shares[96]));
#pragma unroll
      for (int apart = 16; apart >= SHARE; apart /= 2) {
        const auto across = [&](float value) { return __shfl_xor_sync(ALL_LANES, value, apart); };
        all = combine(all, {across(all.x), across(all.y), across(all.z), across(all.w)});
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) send(1, i, all);
    }
    klab::cluster_wait(&filled[quarter][1], round);
#pragma unroll
    for (int i = 0; i < 4; ++i) set_four(values, i, boxes[quarter][1][32 * i + lane]);
#endif
#endif
  }
};
