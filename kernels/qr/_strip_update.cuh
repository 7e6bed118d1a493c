// Applies finished panels to a strip, C ← C − V·(Tᵀ·(VᵀC)), as they appear. All three products are split products
// on tensor cores, computed transposed so that the strip in registers is both an operand and the result.
#pragma once

#include <klab/copy.cuh>
#include <klab/sync.cuh>

#include "_strip.cuh"

constexpr float REFLECTOR_UNSCALE = 1.0f / REFLECTOR_SCALE;

// A warp needs only its own rows of V, so it fetches and awaits them by itself: one group of copies a slot.
__device__ __forceinline__ void fetch_v(Shared& shared, const Strip& strip, const Panels& panels, int k, int slot) {
  const int chunk = strip.chunk + slot * TEAM;
  if (slot < strip.active && chunk >= 2 * k) {
    unsigned* to = shared.v[warp_index()][strip.retired + slot] + 4 * lane_index();
    const unsigned* from = panels.v(k, chunk) + 4 * lane_index();
#pragma unroll
    for (int word = 0; word < CHUNK_WORDS; word += 128) klab::cp_async_16(to + word, from + word);
  }
  klab::cp_async_commit();
}

__device__ __forceinline__ void fetch_t(Shared& shared, const Panels& panels, int k) {
  for (int word = 4 * threadIdx.x; word < T_WORDS; word += 4 * 32 * WARPS)
    klab::cp_async_16(shared.t + word, panels.t(k) + word);
}

template <int SLOT = 0>
__device__ __forceinline__ void multiply_by_v(float (&w)[2][4][4], const Shared& shared, const Strip& strip) {
  if constexpr (SLOT < SLOTS) {
    if (SLOT >= strip.active) return;
    klab::cp_async_wait<SLOTS - 1 - SLOT>();
    __syncwarp();
    const auto& c = strip.c[SLOT];
    SplitTile a[2];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int q = 2 * (i >> 2) + (i & 1), r = i & 2;
      split(c[q][r], c[q][r + 1], a[i >> 2].hi[i & 3], a[i >> 2].lo[i & 3]);
    }
    const unsigned* v = shared.v[warp_index()][strip.retired + SLOT] + 4 * lane_index();
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      unsigned b[4];
      klab::ldmatrix_x4(b, v + 128 * q);
      mma_split(w[0][q], a[0], b);
      mma_split(w[1][q], a[1], b);
    }
    multiply_by_v<SLOT + 1>(w, shared, strip);
  }
}

// This warp's rows' share of VᵀC.
__device__ __forceinline__ void post_partial_w(Shared& shared, const Strip& strip) {
  float w[2][4][4] = {};
  multiply_by_v(w, shared, strip);
#pragma unroll
  for (int octet = 0; octet < 4; ++octet)
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float *first = w[octet >> 1][2 * half] + 2 * (octet & 1), *second = first + 4;
      shared.partial_w[warp_index()][octet][half][lane_index()] = make_float4(first[0], first[1], second[0], second[1]);
    }
}

__device__ __forceinline__ void add_to(float4& sum, float4 term) {
  sum = make_float4(sum.x + term.x, sum.y + term.y, sum.z + term.z, sum.w + term.w);
}

__device__ __forceinline__ float4 sum_over_warps(const Shared& shared, int octet, int half) {
  float4 sum = shared.partial_w[0][octet][half][lane_index()];
#pragma unroll
  for (int warp = 1; warp < WARPS; ++warp) add_to(sum, shared.partial_w[warp][octet][half][lane_index()]);
  return sum;
}

__device__ __forceinline__ float4 sum_over_team(Shared& shared, int copy, int octet, int half) {
#if CLUSTER > 1
  float4 sum = klab::cluster_map(&shared, 0)->block_w[copy][octet][half][lane_index()];
#pragma unroll
  for (int rank = 1; rank < CLUSTER; ++rank)
    add_to(sum, klab::cluster_map(&shared, rank)->block_w[copy][octet][half][lane_index()]);
  return sum;
#else
  return sum_over_warps(shared, octet, half);
#endif
}

// Y = TᵀW, eight columns a warp.
__device__ __forceinline__ void post_y(Shared& shared, int copy) {
  const int lane = lane_index();
#if CLUSTER > 1
  for (int part = warp_index(); part < 8; part += WARPS)
    shared.block_w[copy][part >> 1][part & 1][lane] = sum_over_warps(shared, part >> 1, part & 1);
  klab::cluster_sync();
#endif
  for (int octet = warp_index(); octet < 4; octet += WARPS) {
    unsigned b[2][4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float4 w = sum_over_team(shared, copy, octet, half);
      split(w.x * REFLECTOR_UNSCALE, w.y * REFLECTOR_UNSCALE, b[half][0], b[half][2]);
      split(w.z * REFLECTOR_UNSCALE, w.w * REFLECTOR_UNSCALE, b[half][1], b[half][3]);
    }
    float y[3][4] = {};
#pragma unroll
    for (int tile = 0; tile < 3; ++tile) {
      const uint4* words = reinterpret_cast<const uint4*>(shared.t) + 64 * tile + lane;
      const uint4 hi = words[0], lo = words[32];
      mma_split(y[tile], {{hi.x, hi.y, hi.z, hi.w}, {lo.x, lo.y, lo.z, lo.w}}, b[tile >> 1]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int at = 2 * (i & 1);
      const float first = i < 2 ? y[0][at] : y[1][at] + y[2][at];
      const float second = i < 2 ? y[0][at + 1] : y[1][at + 1] + y[2][at + 1];
      split(first * REFLECTOR_UNSCALE, second * REFLECTOR_UNSCALE, shared.y[0][i][octet][lane],
            shared.y[1][i][octet][lane]);
    }
  }
}

// C −= V·Y. With `fetch_next`, the next panel's V follows into each place as soon as it is free.
__device__ __forceinline__ void subtract_vy(Shared& shared, Strip& strip, const Panels& panels, int k,
                                            bool fetch_next) {
  const int matrix = lane_index() >> 3, line = 4 * (lane_index() & 7);
  SplitTile y[2][2];  // [half of the columns][half of V]
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int reflectors = 2 * (i & 1) + (matrix >> 1), columns = (i & 2) + (matrix & 1);
    klab::ldmatrix_x4_trans(y[i >> 1][i & 1].hi, shared.y[0][reflectors][columns] + line);
    klab::ldmatrix_x4_trans(y[i >> 1][i & 1].lo, shared.y[1][reflectors][columns] + line);
  }
#pragma unroll
  for (int s = 0; s < SLOTS; ++s) {
    if (s < strip.active) {
      const unsigned* v = shared.v[warp_index()][strip.retired + s] + 128 * (matrix & 1) + 64 * (matrix >> 1) + line;
#pragma unroll
      for (int rows = 0; rows < 2; ++rows) {
        float product[2][4] = {};
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          unsigned b[4];
          klab::ldmatrix_x4_trans(b, v + 256 * half + 32 * rows);
          mma_split(product[0], y[0][half], b);
          mma_split(product[1], y[1][half], b);
        }
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          float& entry = strip.c[s][i >> 1][2 * rows + (i & 1)];
          entry = fmaf(product[i >> 2][i & 3], -REFLECTOR_UNSCALE, entry);
        }
      }
      __syncwarp();
    }
    if (fetch_next) fetch_v(shared, strip, panels, k + 1, s);
  }
}

// Applies the matrix's first `count` panels. Each block of a team adds 1 to `progress` for a finished panel.
__device__ __forceinline__ void apply_panels(Shared& shared, Strip& strip, const Panels& panels, int count,
                                             const int* progress, float* h, int h_stride) {
  constexpr int WATCHER = 32 * WARPS - 1;
  int ready = 0;
  for (int k = 0; k < count; ++k) {
    if (ready <= k) {
      if (threadIdx.x == WATCHER)
        while (klab::load_acquire(progress) < (k + 1) * CLUSTER) continue;
      __syncthreads();
      fetch_t(shared, panels, k);
#pragma unroll
      for (int s = 0; s < SLOTS; ++s) fetch_v(shared, strip, panels, k, s);
    }
    post_partial_w(shared, strip);
    klab::cp_async_wait<0>();
    __syncthreads();
    if (threadIdx.x == WATCHER && ready <= k + 1) shared.panels_ready = klab::load_acquire(progress) / CLUSTER;
    post_y(shared, k & 1);
    __syncthreads();
    ready = shared.panels_ready;
    const bool fetch_next = k + 1 < min(ready, count);
    if (fetch_next) fetch_t(shared, panels, k + 1);
    subtract_vy(shared, strip, panels, k, fetch_next);
    if (strip.chunk < 2 * (k + 1)) {
      strip.retire(shared, h, h_stride);
      klab::cp_async_commit();  // the slots have moved up by one, and so must their groups of copies
    }
  }
}
