// Cholesky factorization of matrices up to 128 × 128, a block each, with the tile steps of _tiles.cu. Blocks share
// nothing, so there are no counters to clear and no scratch to allocate.
//
// Defines: TILES (1 or 2 along a side) and PAIRS, as in _tiles.cu. Shared memory: 21 KB, or 38 KB for two tiles.
#include "_tile_factor.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, TILES == 1 ? 6 : 3)
    cholesky_block(const float* input, float* l, int* info, long long matrix_stride, long long row_stride,
                   long long column_stride, int n) {
  __shared__ FactorSpace space;
  __shared__ Octet results[8];
  __shared__ Scales scales[TILES];
  __shared__ SplitOctet corner[TILES == 1 ? 1 : 8];
  const Matrix a = {input + blockIdx.x * matrix_stride, row_stride, column_stride, n};
  l += (long long)blockIdx.x * n * n;

  Tile first = {{}, 0, 0}, below = {{}, TILE, 0}, second = {{}, TILE, TILE};
  first.load(a);
  if (TILES == 2) {
    below.load(a);
    second.load(a);
    scales[TILES - 1].compute(a, TILE, 0);
    store_zeros(l, n, 0, TILE);
  }
  scales[0].compute(a, 0, 0);
  __syncthreads();
  first.scale(scales[0].rows, scales[0].rows);
  int failed_at = factor_diagonal<TILES == 1>(first, space, results, TILES == 2 ? corner : nullptr);
  first.store_factor(l, n, scales[0], results);

  if constexpr (TILES == 2) {
    const Scales& lower = scales[TILES - 1];
    Operand& operand = reinterpret_cast<Operand&>(results);
    below.scale(lower.rows, lower.columns);
    second.scale(lower.rows, lower.rows);
    __syncthreads();
    solve_below(below, reinterpret_cast<const Corner&>(corner), operand);
    __syncthreads();
    subtract_product(second, LeftRows(operand), operand, lower_octets());
    const int failed_later = factor_diagonal<true>(second, space, results, nullptr);
    second.store_factor(l, n, lower, results);
    below.store_factor(l, n, lower, results);
    if (!failed_at && failed_later) failed_at = TILE + failed_later;
  }
  if (threadIdx.x == THREADS - 1) info[blockIdx.x] = failed_at <= n ? failed_at : 0;
}
