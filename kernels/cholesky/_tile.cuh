// A 64 × 64 tile in the registers of four warps, in the layout of tensor-core results: warp w has rows 16w onwards,
// and its lane 4g + t holds rows g and g + 8 of them, in columns 8b + 2t and 8b + 2t + 1 for each octet b.
//
// Tiles are worked on as D·A·D, where the powers of two in D bring the diagonal near 2^27. Every row of the factor
// then has a norm near 2^13.5, which suits fp16 whatever the scale of A.
#pragma once

#include <klab/copy.cuh>

#include "../_linalg/scaling.cuh"
#include "../_linalg/split.cuh"

constexpr int TILE = 64, THREADS = 128;

__device__ __forceinline__ int tile_row(int half) {
  return (threadIdx.x >> 5) * 16 + (threadIdx.x >> 2 & 7) + 8 * half;
}
__device__ __forceinline__ int tile_column(int octet) { return 8 * octet + 2 * (threadIdx.x & 3); }

// How many octets of a diagonal tile reach this warp's rows.
__device__ __forceinline__ int lower_octets() { return 2 * uniform(threadIdx.x >> 5) + 2; }

struct Matrix {
  const float* first;
  long long row_stride, column_stride;
  int n;
};

// D for a tile's rows and for its columns.
struct Scales {
  float rows[TILE], columns[TILE], unscale_rows[TILE];

  __device__ __forceinline__ void compute(const Matrix& a, int top, int left) {
    const int index = threadIdx.x % TILE, at = (threadIdx.x < TILE ? top : left) + index;
    const int exponent = exponent_of(at < a.n ? a.first[at * (a.row_stride + a.column_stride)] : 1.0f) >> 1;
    (threadIdx.x < TILE ? rows : columns)[index] = power_of_two(13 - exponent);
    if (threadIdx.x < TILE) unscale_rows[index] = power_of_two(exponent - 13);
  }
};

// Eight columns of a tile, as two runs of four so that neighbouring rows, and runs, lie in neighbouring banks.
struct Octet {
  float4 runs[2][TILE + 1];

  __device__ __forceinline__ void read(int row, float (&x)[8]) const {
    const float4 a = runs[0][row], b = runs[1][row];
    x[0] = a.x, x[1] = a.y, x[2] = a.z, x[3] = a.w, x[4] = b.x, x[5] = b.y, x[6] = b.z, x[7] = b.w;
  }

  __device__ __forceinline__ float at(int row, int column) const {
    return reinterpret_cast<const float*>(&runs[column >> 2][row])[column & 3];
  }

  // Where this thread's two columns of one of its two rows lie.
  __device__ __forceinline__ float2& own(int half) {
    return reinterpret_cast<float2*>(&runs[threadIdx.x >> 1 & 1][tile_row(half)])[threadIdx.x & 1];
  }

  __device__ __forceinline__ void post(const float (&c)[4]) {
    own(0) = make_float2(c[0], c[1]);
    own(1) = make_float2(c[2], c[3]);
  }

  __device__ __forceinline__ void take(float (&c)[4]) {
    const float2 upper = own(0), lower = own(1);
    c[0] = upper.x, c[1] = upper.y, c[2] = lower.x, c[3] = lower.y;
  }
};

// Writes this warp's 16 rows of a tile, a run of 32 columns at a time.
template <class Entry> __device__ __forceinline__ void store_by_lines(float* l, int n, int top, int left, Entry entry) {
  const int first = (threadIdx.x >> 5) * 16, lane = threadIdx.x & 31;
  float* line = klab::computed_once(l + (long long)(top + first) * n + left + lane);
#pragma unroll 4
  for (int row = first; row < min(first + 16, n - top); ++row, line += n)
#pragma unroll
    for (int column = 0; column < TILE; column += 32)
      if (left + column + lane < n) line[column] = entry(row, column + lane);
}

// What lies above the diagonal or beyond the matrix may hold anything: it never flows into the rest.
struct Tile {
  float c[8][4];  // [octet][2 × row half + column]
  int top, left;

  __device__ __forceinline__ void load(const Matrix& a) {
    const long long column_stride = PAIRS ? 1 : a.column_stride;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = top + tile_row(half), column = left + tile_column(0);
      const int reach = row < a.n ? row - column : -1;
      const float* line = klab::computed_once(a.first + row * a.row_stride + column * column_stride);
#pragma unroll
      for (int octet = 0; octet < 8; ++octet) {
        const float* from = line + 8 * octet * column_stride;
        float2 pair = {};
        if (PAIRS && 8 * octet <= reach) pair = *reinterpret_cast<const float2*>(from);
        if (!PAIRS && 8 * octet <= reach) pair.x = *from;
        if (!PAIRS && 8 * octet < reach) pair.y = from[column_stride];
        c[octet][2 * half] = pair.x;
        c[octet][2 * half + 1] = pair.y;
      }
    }
  }

  __device__ __forceinline__ void subtract(const Matrix& matrix) {
    Tile other = {{}, top, left};
    other.load(matrix);
#pragma unroll
    for (int i = 0; i < 32; ++i) c[i >> 2][i & 3] -= other.c[i >> 2][i & 3];
  }

  __device__ __forceinline__ void scale_rows(const float* by) {
    const float factors[2] = {by[tile_row(0)], by[tile_row(1)]};
#pragma unroll
    for (int i = 0; i < 32; ++i) c[i >> 2][i & 3] *= factors[i >> 1 & 1];
  }

  __device__ __forceinline__ void scale(const float* rows, const float* columns) {
    scale_rows(rows);
#pragma unroll
    for (int i = 0; i < 32; ++i) c[i >> 2][i & 3] *= columns[tile_column(i >> 2) + (i & 1)];
  }

  // Unscales a finished tile, and stores it with zeros above the diagonal. Without PAIRS, rows start anywhere within a
  // sector, so each warp passes its rows through its own part of the eight `staging` Octets and writes long runs.
  __device__ __forceinline__ void store_factor(float* l, int n, const Scales& scales, Octet* staging) {
    scale_rows(scales.unscale_rows);
#pragma unroll
    for (int i = 0; i < 32; ++i)
      if (top == left && tile_column(i >> 2) + (i & 1) > tile_row(i >> 1 & 1)) c[i >> 2][i & 3] = 0.0f;
    if (PAIRS) return store_pairs(l, n);
    __syncwarp();
#pragma unroll
    for (int octet = 0; octet < 8; ++octet) staging[octet].post(c[octet]);
    __syncwarp();
    store_by_lines(l, n, top, left, [&](int row, int column) { return staging[column >> 3].at(row, column & 7); });
  }

  __device__ __forceinline__ void store_pairs(float* l, int n) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = top + tile_row(half), column = left + tile_column(0);
      const int room = row < n ? n - column : 0;
      float2* line = klab::computed_once(reinterpret_cast<float2*>(l + (long long)row * n + column));
#pragma unroll
      for (int octet = 0; octet < 8; ++octet)
        if (8 * octet < room) line[4 * octet] = make_float2(c[octet][2 * half], c[octet][2 * half + 1]);
    }
  }
};

__device__ __forceinline__ void store_zeros(float* l, int n, int top, int left) {
  if (PAIRS) return Tile{{}, top, left}.store_pairs(l, n);
  store_by_lines(l, n, top, left, [](int, int) { return 0.0f; });
}
