// klab: arch == 90a
#include <klab/copy.cuh>
#include <klab/pipeline.cuh>
#include <klab/sync.cuh>
#include <klab/wgmma.cuh>

using namespace klab;

constexpr int IMAGE_WORDS = 8192;

template <int Options, class A> __device__ void issue(float (&d)[N / 2], const A& a, Descriptor b, bool accumulate) {
  constexpr int OPTIONS = sizeof(A) == sizeof(Descriptor) ? Options : Options & ~wgmma_transposed_a;
  if constexpr (KIND == 0) wgmma_f16<OPTIONS>(d, a, b, accumulate);
  else if constexpr (KIND == 1) wgmma_bf16<OPTIONS>(d, a, b, accumulate);
  else wgmma_tf32<OPTIONS & wgmma_subtract>(d, a, b, accumulate);
}

// out[0] = a b with both in `image`, a copy of shared memory; out[1] -= a b with a from registers.
// `layouts` has the start, leading distance and stride of a and then of b.
extern "C" __global__ void products(const unsigned* image, const int* layouts, int swizzle, const unsigned* a_rows,
                                    float* out) {
  __shared__ __align__(1024) unsigned tile[IMAGE_WORDS];
  const int t = threadIdx.x, row = t / 32 * 16 + t % 32 / 4;
  for (int i = t; i < IMAGE_WORDS; i += 128) tile[swizzled(4 * i, Swizzle(swizzle)) / 4] = image[i];
  fence_async_proxy();
  __syncthreads();

  const Descriptor a = wgmma_descriptor(tile, layouts[1], layouts[2], Swizzle(swizzle)) + layouts[0];
  const Descriptor b = wgmma_descriptor(tile, layouts[4], layouts[5], Swizzle(swizzle)) + layouts[3];
  const auto sum = [=](int which, int i) -> float& {
    return out[(64 * which + row + 8 * (i / 2 % 2)) * N + 8 * (i / 4) + 2 * (t % 4) + i % 2];
  };
  unsigned held[4];
  for (int i = 0; i < 4; ++i) held[i] = a_rows[8 * (row + 8 * (i % 2)) + t % 4 + 4 * (i / 2)];
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    float d[N / 2];
    for (int i = 0; i < N / 2; ++i) d[i] = sum(which, i);
    wgmma_settle(d), wgmma_settle(held);
    wgmma_fence();
    if (which == 0) issue<TRANSPOSED>(d, a, b, false);
    else issue<TRANSPOSED | wgmma_subtract>(d, held, b, true);
    wgmma_commit();
    wgmma_wait<0>();
    wgmma_settle(d);
    for (int i = 0; i < N / 2; ++i) sum(which, i) = d[i];
  }
}

enum Fault { none, missing_wait, missing_commit, early_refill, early_read };

// The second warpgroup feeds the first: a by cp.async and b in bulk. out = the sum of each round's a b.
extern "C" __global__ void __launch_bounds__(256, 1)
    fed(const unsigned* a_rows, const unsigned* b_pieces, float* out, int rounds, int fault) {
  __shared__ __align__(16) unsigned a[512], b[64];
  __shared__ unsigned long long full, empty;
  const int t = threadIdx.x % 128;
  if (threadIdx.x == 0) mbarrier_init(&full, 129), mbarrier_init(&empty, 128), fence_async_proxy();
  __syncthreads();
  if (threadIdx.x >= 128) {
    for (int round = 0; round < rounds; ++round) {
      if (round) mbarrier_wait(&empty, round - 1);
      cp_async_16(a + 4 * t, a_rows + 512 * round + 4 * t);
      cp_async_arrive(&full);
      if (t == 0) bulk_copy(b, b_pieces + 64 * round, sizeof b, &full);
    }
    cp_async_commit(), cp_async_wait<0>();
    return;
  }
  const int row = t / 32 * 16 + t % 32 / 4;
  float d[4] = {};
  for (int round = 0; round < rounds; ++round) {
    if (fault != early_read) mbarrier_wait(&full, round);
    unsigned held[4];
    for (int i = 0; i < 4; ++i) held[i] = a[8 * (row + 8 * (i % 2)) + t % 4 + 4 * (i / 2)];
    wgmma_settle(d), wgmma_settle(held);
    wgmma_fence();
    wgmma_tf32(d, held, wgmma_descriptor(b, 128, 256));
    if (fault != missing_commit) wgmma_commit();
    if (fault == early_refill && round + 1 < rounds) mbarrier_arrive(&empty), mbarrier_wait(&full, round + 1);
    if (fault == missing_wait) wgmma_wait<1>();
    else wgmma_wait<0>();
    if (fault == missing_wait || fault == missing_commit) break;
    mbarrier_arrive(&empty);
  }
  wgmma_settle(d);
  for (int i = 0; i < 4; ++i) out[8 * (row + 8 * (i / 2)) + 2 * (t % 4) + i % 2] = d[i];
}
