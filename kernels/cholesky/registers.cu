// Cholesky factorization of matrices up to 32 × 32, in registers.
//
// LANES lanes share a matrix, lane l holding rows l, l + LANES, ..., so a warp takes 32 / LANES matrices and one
// shuffle serves them all. Matrices pass through shared memory both ways, which keeps global accesses coalesced.
//
// Defines: N, LANES, and VECTOR: 4 when rows are contiguous, 16-byte aligned and a multiple of 4 long, else 1.
// A block is one warp, with at most 18 KB of shared memory.
#include <klab/copy.cuh>

constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int SLOTS = (N + LANES - 1) / LANES, MATRICES = 32 / LANES;
constexpr int ROW_VECTORS = N / VECTOR, MATRIX_VECTORS = N * ROW_VECTORS;
constexpr int PITCH = ROW_VECTORS | 1;  // odd, so that the lanes' rows start in different banks

struct __align__(4 * VECTOR) Vector {
  float at[VECTOR];
};

// Calls visit(matrix, row, first column, its place in shared memory) for this lane's share of the warp's vectors.
template <class Visit> __device__ __forceinline__ void in_memory_order(Vector* staged, int matrices, Visit visit) {
#pragma unroll 8
  for (unsigned i = threadIdx.x; i < matrices * MATRIX_VECTORS; i += 32) {
    const int matrix = i / MATRIX_VECTORS, row = i / ROW_VECTORS % N, vector = i % ROW_VECTORS;
    visit(matrix, row, vector * VECTOR, staged[(row / LANES * 32 + matrix * LANES + row % LANES) * PITCH + vector]);
  }
}

// The columns that a slot's rows can have on or below the diagonal.
__device__ constexpr int columns_of(int slot) { return (slot + 1) * LANES < N ? (slot + 1) * LANES : N; }

extern "C" __global__ void __launch_bounds__(32)
    cholesky_registers(const float* a, long long matrix_stride, long long row_stride, long long column_stride,
                       float* l, int* info, long long batch) {
  __shared__ Vector staged[SLOTS * 32 * PITCH];
  const long long first = (long long)blockIdx.x * MATRICES;
  const int matrices = min(batch - first, (long long)MATRICES), lane = threadIdx.x % LANES;
  const bool has_matrix = threadIdx.x / LANES < matrices;

  // Load the lower triangles.
  a += first * matrix_stride;
  in_memory_order(staged, matrices, [&](int matrix, int row, int column, Vector& place) {
    const float* from = a + matrix * matrix_stride + row * row_stride + (VECTOR == 4 ? column : column * column_stride);
    if (column <= row) (VECTOR == 4 ? klab::cp_async_16 : klab::cp_async_4)(&place, from, true);
  });
  klab::cp_async_commit();
  klab::cp_async_wait<0>();
  __syncwarp();
  float c[SLOTS][N];
#pragma unroll
  for (int s = 0; s < SLOTS; ++s)
#pragma unroll
    for (int column = 0; column < columns_of(s); column += VECTOR) {
      const int row = s * LANES + lane;
      Vector loaded = {};
      if (has_matrix && column <= row && row < N) loaded = staged[(s * 32 + threadIdx.x) * PITCH + column / VECTOR];
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) c[s][column + i] = loaded.at[i];
    }

  // Factor, right-looking. What lands above the diagonal never flows back below it.
  int failed_at = 0;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    const float pivot = __shfl_sync(ALL_LANES, c[k / LANES][k], k % LANES, LANES), inverse = rsqrtf(pivot);
    if (!(pivot > 0.0f) && !failed_at) failed_at = k + 1;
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
  }
  if (has_matrix && lane == 0) info[first + threadIdx.x / LANES] = failed_at;

  // Store, with zeros above the diagonal.
#pragma unroll
  for (int s = 0; s < SLOTS; ++s)
#pragma unroll
    for (int column = 0; column < N; column += VECTOR) {
      Vector result;
#pragma unroll
      for (int i = 0; i < VECTOR; ++i)
        result.at[i] = column + i < columns_of(s) && column + i <= s * LANES + lane ? c[s][column + i] : 0.0f;
      staged[(s * 32 + threadIdx.x) * PITCH + column / VECTOR] = result;
    }
  __syncwarp();
  l += first * N * N;
  in_memory_order(staged, matrices, [&](int matrix, int row, int column, Vector& place) {
    *reinterpret_cast<Vector*>(l + (matrix * N + row) * N + column) = place;
  });
}
