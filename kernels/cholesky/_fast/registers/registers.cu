// Cholesky factorization of matrices up to 32 × 32, in registers.
//
// LANES lanes share a matrix, lane l holding rows l, l + LANES, ..., so a warp takes 32 / LANES matrices and one
// shuffle serves them all. Matrices pass through shared memory both ways, which keeps global accesses coalesced.
//
// Defines: N, LANES (at most 8), and PACKED when the matrices of A follow each other from a 16-byte boundary.
// A block is one warp, with at most 18 KB of shared memory.
#include <klab/copy.cuh>
#include <klab/early_start.cuh>

#include "../../../_common/lanes.cuh"

KLAB_STARTS_EARLY();

constexpr int SLOTS = (N + LANES - 1) / LANES, MATRICES = 32 / LANES;
// Rows that are whole 16-byte vectors are padded to an odd number of them, so that the lanes' rows start in
// different banks. Other long rows are padded likewise, and so are copied one by one, a lane to a column. Other short
// rows lie in shared memory just as they do in global memory.
constexpr bool BY_ROWS = N % 4 && N > 16;
constexpr int VECTOR = N % 4 && !BY_ROWS ? 1 : 4, PITCH = VECTOR == 1 ? N : ((N + 3) / 4 | 1) * 4;
// Long slots are stored as they are finished. A batch of one wave would otherwise leave the memory idle meanwhile.
constexpr bool STORES_BY_SLOTS = LANES == 8 && N % LANES == 0;

struct __align__(4 * VECTOR) Vector {
  float at[VECTOR];
};

// Where entry `index` of the warp's matrices, counted in memory order, is staged.
__device__ __forceinline__ int place_of(unsigned index) { return PITCH == N ? index : index / N * PITCH + index % N; }

__device__ __forceinline__ void stage(float* staged, const float* a, long long matrix_stride, long long row_stride,
                                      long long column_stride, int entries) {
  const int whole = PACKED ? entries & ~3 : 0;
#pragma unroll 8
  for (unsigned i = 4 * threadIdx.x; i < whole; i += 128)
    if (N % 4 || i % N <= i / N % N) klab::cp_async_16(staged + place_of(i), a + i);
  for (unsigned i = whole + threadIdx.x; i < entries; i += 32) {
    const int matrix = i / (N * N), row = i / N % N, column = i % N;
    if (column <= row)
      klab::cp_async_4(staged + place_of(i), a + matrix * matrix_stride + row * row_stride + column * column_stride);
    else if (VECTOR == 4)
      staged[place_of(i)] = 0.0f;
  }
}

__device__ __forceinline__ void stage_rows(float* staged, const float* a, long long matrix_stride, long long row_stride,
                                           long long column_stride, int matrices) {
  if (PACKED) matrix_stride = N * N, row_stride = N, column_stride = 1;
  const int column = threadIdx.x;
  for (int matrix = 0; matrix < matrices; ++matrix) {
    const float* from = klab::computed_once(a + matrix * matrix_stride + column * column_stride);
#pragma unroll
    for (int row = 0; row < N; ++row)
      if (column <= (row | 3))
        klab::cp_async_4(staged + (matrix * N + row) * PITCH + column, from + row * row_stride, column <= row);
  }
}

__device__ __forceinline__ void unstage(const float* staged, float* l, int entries) {
#pragma unroll 8
  for (unsigned i = 4 * threadIdx.x; i < (entries & ~3); i += 128)
    *reinterpret_cast<float4*>(l + i) = *reinterpret_cast<const float4*>(staged + place_of(i));
  const unsigned rest = (entries & ~3) + threadIdx.x;
  if (rest < entries) l[rest] = staged[rest];
}

__device__ __forceinline__ void unstage_rows(const float* staged, float* l, int matrices) {
  if (threadIdx.x >= N) return;
  for (int matrix = 0; matrix < matrices; ++matrix) {
    float* to = klab::computed_once(l + matrix * N * N + threadIdx.x);
#pragma unroll
    for (int row = 0; row < N; ++row) to[row * N] = staged[(matrix * N + row) * PITCH + threadIdx.x];
  }
}

__device__ __forceinline__ void unstage_slot(const float* staged, float* l, int matrices, int slot) {
#pragma unroll
  for (int matrix = 0; matrix < MATRICES; ++matrix)
#pragma unroll
    for (int run = 0; run < LANES * N; run += 128) {
      const unsigned within = run + 4 * threadIdx.x, i = (matrix * N + slot * LANES) * N + within;
      if (matrix < matrices && (run + 128 <= LANES * N || within < LANES * N))
        *reinterpret_cast<float4*>(l + i) = *reinterpret_cast<const float4*>(staged + place_of(i));
    }
}

// The columns that a slot's rows can have on or below the diagonal.
__device__ constexpr int columns_of(int slot) { return (slot + 1) * LANES < N ? (slot + 1) * LANES : N; }

extern "C" __global__ void __launch_bounds__(32)
    cholesky_registers(const float* a, float* l, int* info, long long matrix_stride, long long row_stride,
                       long long column_stride, long long batch) {
  __shared__ __align__(16) float staged[MATRICES * N * PITCH];
  const long long first = (long long)blockIdx.x * MATRICES;
  const int matrices = min(batch - first, (long long)MATRICES), lane = threadIdx.x % LANES;
  const bool has_matrix = threadIdx.x / LANES < matrices;

  // Load the lower triangles.
  a += first * matrix_stride;
  klab::await_earlier_kernels();
  if (BY_ROWS) stage_rows(staged, a, matrix_stride, row_stride, column_stride, matrices);
  else stage(staged, a, matrix_stride, row_stride, column_stride, matrices * N * N);
  klab::cp_async_commit();
  klab::cp_async_wait<0>();
  __syncwarp();
  const auto own = [&](int slot, int column) -> Vector& {
    return reinterpret_cast<Vector&>(staged[(threadIdx.x / LANES * N + slot * LANES + lane) * PITCH + column]);
  };
  float c[SLOTS][PITCH];
#pragma unroll
  for (int s = 0; s < SLOTS; ++s)
#pragma unroll
    for (int column = 0; column < columns_of(s); column += VECTOR) {
      const int row = s * LANES + lane;
      Vector loaded = {};
      if (has_matrix && column <= row && row < N) loaded = own(s, column);
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) c[s][column + i] = loaded.at[i];
    }
  const auto put_back = [&](int s) {  // with zeros above the diagonal
#pragma unroll
    for (int column = 0; column < N; column += VECTOR) {
      Vector result;
#pragma unroll
      for (int i = 0; i < VECTOR; ++i)
        result.at[i] = column + i < columns_of(s) && column + i <= s * LANES + lane ? c[s][column + i] : 0.0f;
      if (s * LANES + lane < N) own(s, column) = result;
    }
  };

  // Factor, right-looking. What lands above the diagonal never flows back below it.
  int failed_at = 0;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    const float pivot = __shfl_sync(ALL_LANES, c[k / LANES][k], k % LANES, LANES), rough = rsqrtf(pivot);
    // Unrefined, its error would be subtracted from all that is left, and break a nearly singular matrix.
    const float inverse = fmaf(0.5f * rough, fmaf(-pivot * rough, rough, 1.0f), rough);
    if (!(pivot * inverse > 0.0f) && !failed_at) failed_at = k + 1;  // an infinite pivot fails too
#pragma unroll
    for (int s = k / LANES; s < SLOTS; ++s) c[s][k] *= inverse;
#pragma unroll
    for (int j = k + 1; j < N; ++j) {
      const float multiplier = __shfl_sync(ALL_LANES, c[j / LANES][k], j % LANES, LANES);
#pragma unroll
      for (int s = j / LANES; s < SLOTS; ++s) c[s][j] = fmaf(-c[s][k], multiplier, c[s][j]);
    }
    float& root = c[k / LANES][k];  // a Newton step makes exact squares come out exact
    if (lane == k % LANES) root = fmaf(fmaf(-root, root, pivot), 0.5f * inverse, root);
    if (STORES_BY_SLOTS && k % LANES == LANES - 1) {
      put_back(k / LANES);
      __syncwarp();
      unstage_slot(staged, l + first * N * N, matrices, k / LANES);
    }
  }
  if (has_matrix && lane == 0) info[first + threadIdx.x / LANES] = failed_at;

  // Store.
  if (STORES_BY_SLOTS) return;
#pragma unroll
  for (int s = 0; s < SLOTS; ++s) put_back(s);
  __syncwarp();
  if (BY_ROWS) unstage_rows(staged, l + first * N * N, matrices);
  else unstage(staged, l + first * N * N, matrices * N * N);
}
