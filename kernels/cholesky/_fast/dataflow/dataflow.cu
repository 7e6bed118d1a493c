// Left-looking Cholesky factorization by 64 × 64 tiles, in one launch for a whole batch.
//
// A block owns one tile below the diagonal. It subtracts the products of the finished tiles to its left as they are
// published, solves against the diagonal tile above, and publishes the result. The block just below the diagonal
// goes on to factor the next diagonal tile, so the serial chain changes hands only once every 64 columns,
// and the solves below a diagonal tile follow it strip by strip.
// Blocks take tiles from a counter, column by column: whatever one waits for belongs to a block that is already
// running, so none can wait for ever. A bad pivot spreads NaN through its own matrix only, and stops nothing.
//
// Defines: READ (see input.cuh), QUADS when 4 divides n, and BY_COLUMNS to store L so.
// Shared memory: 4 KB, and a dynamic Workspace of 64 KB.
#include <klab/early_start.cuh>
#include <klab/math.cuh>
#include <klab/shared.cuh>
#include <klab/trace.cuh>

#include "below.cuh"
#include "chain.cuh"
#include "order.cuh"

KLAB_SHARED_BYTES(sizeof(Workspace));
KLAB_STARTS_EARLY();

#ifdef WGMMA
constexpr int BLOCKS_PER_SM = 3;
#else
constexpr int BLOCKS_PER_SM = 2;  // mma.sync keeps its operands in registers, and would spill with three
#endif

// Factors tile columns from `first` up to `last`. When first > 0, the columns before them have been applied, and
// `input` is L, which holds what is left, scaled; the scales always come from the diagonal of `original`.
// `scratch` starts with `skip` zeros: a ticket counter for each tile column that a launch may start from, then each
// matrix's progress. Each matrix's corners and planes follow. `group` matrices advance together. order.cuh has the inverses.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    cholesky_tiles(const float* input, const float* original, float* l, int* info, int* scratch,
                   long long matrix_stride, long long row_stride, long long column_stride, long long original_stride,
                   long long diagonal_stride, int skip, int batch, int group, int n, int first, int last,
                   double per_group_inverse, double group_inverse, double last_group_inverse) {
  KLAB_TRACE();
  extern __shared__ __align__(1024) unsigned char memory[];
  __shared__ __align__(16) Shared shared;
  const int tiles = (n + TILE - 1) / TILE;
  const Order order = {tiles, batch, group, first, last, per_group_inverse, group_inverse, last_group_inverse};
  const auto input_of = [&](long long matrix) -> Input {
    return {input + matrix * matrix_stride, row_stride, column_stride, n};
  };

  shared.copies.start();

  // A ticket takes a while, and comes out near the block's index. Whoever gets that one finds its tiles in L2.
  KLAB_PHASE("take a tile");
  if (first == 0) {
    const Place likely = order.place_of(blockIdx.x);
    const Input a = input_of(likely.matrix);
    a.prefetch(likely.i * TILE, likely.j * TILE);
    if (likely.i == likely.j + 1) a.prefetch(likely.i * TILE, likely.i * TILE);
  }
  klab::await_earlier_kernels();
  if (threadIdx.x == 0) shared.task = atomicAdd(scratch + first, 1);
  __syncthreads();
  const auto [matrix, i, j] = order.place_of(uniform(shared.task));

  const long long own_bytes = (tiles - 1) * (sizeof(Corner) + tiles * sizeof(Operand) / 2);
  Corner* corners = reinterpret_cast<Corner*>(reinterpret_cast<char*>(scratch + skip) + matrix * own_bytes);
  const Task task = {input_of(matrix),
                     {original + matrix * original_stride, diagonal_stride, 0, n},
                     l + matrix * n * n,
                     {corners, {reinterpret_cast<Operand*>(corners + tiles - 1)}, scratch + (matrix + 1) * tiles},
                     *reinterpret_cast<Workspace*>(memory),
                     shared,
                     i,
                     j,
                     first};
  if (i > j + 1 || i == last) finish_below(task);
  else finish_link(task, info + matrix);
}
