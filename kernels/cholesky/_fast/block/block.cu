// Cholesky factorization of matrices up to 128 × 128, a block each, with the tile steps of dataflow.cu. Blocks share
// nothing, so there are no counters to clear and no scratch to allocate.
//
// Defines: TILES (1 or 2 along a side), and READ, QUADS and BY_COLUMNS as in dataflow.cu.
// Shared memory: 24 KB, or 47 KB for two tiles.
#include <klab/early_start.cuh>
#include <klab/trace.cuh>

#include "../tiles/destination.cuh"
#include "../tiles/factor.cuh"
#include "../tiles/solve.cuh"

KLAB_STARTS_EARLY();

struct __align__(TILES == 2 ? 1024 : 16) Workspace {
#if TILES == 2
  Operand operand;
  Corner corner;
#else
  struct {
    Block blocks[STRIPS];
  } corner;
#endif
  Square square;
  Scales scales[TILES];
};

// Returns the first column whose pivot is not positive, counted from 1 within the matrix, or else 0.
__device__ __forceinline__ int factor_and_store(Tile& tile, Workspace& workspace, const Destination& to) {
  const int columns = min(to.n - to.left, TILE), strips = (columns + STRIP - 1) / STRIP;
  KLAB_PHASE("factor");
  workspace.square.post(tile, 0);
  __syncthreads();
  factor_diagonal<TILES == 2>(tile, workspace.square, workspace.corner.blocks, strips, [](int) {});
  KLAB_PHASE("store");
  to.store(Finished<true>{workspace.square, workspace.scales[to.left / TILE]});
  const int failed_at = workspace.square.first_failure(columns);
  return failed_at ? to.left + failed_at : 0;
}

extern "C" __global__ void __launch_bounds__(THREADS, TILES == 1 ? 6 : 3)
    cholesky_block(const float* input, float* l, int* info, long long matrix_stride, long long row_stride,
                   long long column_stride, int n) {
  KLAB_TRACE();
  __shared__ Workspace workspace;
  Scales* scales = workspace.scales;
  const Input a = {input + blockIdx.x * matrix_stride, row_stride, column_stride, n};
  l += (long long)blockIdx.x * n * n;

  // Load all the tiles, and factor the first.
  KLAB_PHASE("load");
  klab::await_earlier_kernels();
  Tile first, below, second;
  const float first_entry = a.load_diagonal(0, 0), second_entry = TILES == 2 ? a.load_diagonal(TILE, 0) : 0.0f;
  a.load(first, 0, 0);
  if (TILES == 2) {
    a.load(below, TILE, 0);
    a.load(second, TILE, TILE);
    scales[TILES - 1].compute(second_entry);
  }
  scales[0].compute(first_entry);
  a.arrange(first, workspace.square);
  __syncthreads();
  scale(first, scales[0].rows, scales[0].rows);
  if (TILES == 2) Destination{l, n, 0, TILE}.store_zeros();  // once the loads have had the memory to themselves
  int failed_at = factor_and_store(first, workspace, {l, n, 0, 0});

#if TILES == 2
  // Solve the tile below it, subtract its square from the second diagonal tile, and factor that.
  __syncthreads();
  KLAB_PHASE("solve");
  a.arrange(below, workspace.square);
  a.arrange(second, workspace.square);
  scale(below, scales[1].rows, scales[1].columns);
  scale(second, scales[1].rows, scales[1].rows);
  Solve solve = {below, workspace.square, workspace.corner};
  solve_and_subtract(solve, second, workspace.operand, [](int) {}, [](int) {});
  KLAB_PHASE("store");
  Destination{l, n, TILE, 0}.store(Finished<false>{workspace.square, scales[1]});
  __syncthreads();
  const int failed_later = factor_and_store(second, workspace, {l, n, TILE, TILE});
  if (!failed_at) failed_at = failed_later;
#endif
  if (threadIdx.x == 0) info[blockIdx.x] = failed_at;
}
