// Left-looking Cholesky factorization by 64 × 64 tiles, in one launch for a whole batch.
//
// A block owns one tile. It subtracts the products of the finished tiles to its left as they are published, then
// factors the tile or solves it against the diagonal one, and publishes it. Blocks take tiles from a counter,
// column by column: whatever one waits for belongs to a block that is already running, so none can wait for ever.
// A bad pivot spreads NaN through its own matrix only, and every tile is still published.
//
// Defines: PAIRS (n is even and rows of A are contiguous and 8-byte aligned), SINGLE (n ≤ 64, so nothing is shared
// between blocks) and UNROLL. Dynamic shared memory: two stages of two Operands, 64 KB, unless SINGLE.
#include <klab/sync.cuh>

#include "_tile_factor.cuh"
#include "_tile_update.cuh"

using Stage = Operand[2];

struct Shared {
  Scales scales;
  ColumnPair posted[2];
  float reciprocals[TILE];
  int task, ready[2];
};

// Row i of a matrix's tiles has one counter: how many of them are published.
__device__ __forceinline__ int published_in_both(const int* progress, int i, int j) {
  const int in_i = klab::load_acquire(progress + i);
  return i == j ? in_i : min(in_i, klab::load_acquire(progress + j));
}

__device__ __forceinline__ void await_more_than(int count, const int* progress, int i, int j) {
  if (threadIdx.x < 2)
    while (klab::load_acquire(progress + (threadIdx.x ? i : j)) <= count) continue;
  __syncthreads();
}

// Tile (i, j) −= the sum over first ≤ k < j of (i, k)·(j, k)ᵀ, fetching one step ahead whenever that is published.
__device__ __forceinline__ void subtract_history(Tile& tile, Shared& shared, Stage* stages, const Planes& planes,
                                                 const int* progress, int first) {
  const int i = tile.top / TILE, j = tile.left / TILE;
  const auto fetch = [&](int k) {
    planes.fetch(stages[k & 1][0], tile.top, k * TILE);
    if (i > j) planes.fetch(stages[k & 1][1], tile.left, k * TILE);
    klab::cp_async_commit();
  };
  int ready = first;
  for (int k = first; k < j; ++k) {
    if (ready <= k) {
      await_more_than(k, progress, i, j);
      fetch(k);
    }
    if (threadIdx.x == 0) shared.ready[k & 1] = ready > k + 1 || k + 1 == j ? ready : published_in_both(progress, i, j);
    klab::cp_async_wait<0>();
    __syncthreads();
    ready = shared.ready[k & 1];
    if (k + 1 < min(ready, j)) fetch(k + 1);
    subtract_product(tile, stages[k & 1][0], stages[k & 1][i > j], i > j ? 8 : 2 * (threadIdx.x >> 5) + 2);
  }
}

__device__ __forceinline__ void announce(int* progress, int count) {
  __syncthreads();
  if (threadIdx.x == 0) klab::store_release(progress, count);
}

// Factors tile columns from `first` up to `last`. When first > 0, `l` holds, in their place, the scaled product of
// the columns before them. `counters` starts as zeros: a ticket counter for each tile column that a launch may
// start from, then each matrix's progress. `group` matrices advance together.
extern "C" __global__ void __launch_bounds__(THREADS, SINGLE ? 8 : 3)
    cholesky_tiles(const float* a, long long matrix_stride, long long row_stride, long long column_stride, float* l,
                   int* info, void* scratch, int* counters, int batch, int group, int n, int first, int last) {
  extern __shared__ __align__(16) unsigned char memory[];
  __shared__ __align__(16) Shared shared;
  Stage* stages = reinterpret_cast<Stage*>(memory);
  const int tiles = SINGLE ? 1 : (n + TILE - 1) / TILE;

  // Find the tile.
  long long matrix = blockIdx.x;
  int i = 0, j = 0;
  if (!SINGLE) {
    if (threadIdx.x == 0) shared.task = atomicAdd(counters + first, 1);
    __syncthreads();
    const int per_matrix = (last - first) * (2 * tiles - first - last + 1) / 2;
    const int group_start = shared.task / (group * per_matrix) * group, group_size = min(group, batch - group_start);
    const int in_group = shared.task - group_start * per_matrix;
    matrix = group_start + in_group % group_size;
    for (i = in_group / group_size + first, j = first; i >= tiles; i -= tiles - j) ++j;
  }
  const int side = (tiles - 1) * TILE;
  float* own_scratch = static_cast<float*>(scratch) + matrix * side * (side + TILE);
  Corner& corner = reinterpret_cast<Corner*>(own_scratch)[j];
  const Planes planes = {reinterpret_cast<unsigned short*>(own_scratch + side * TILE), side};
  int* progress = counters + (matrix + 1) * tiles;
  l += matrix * n * n;

  Tile tile;
  tile.top = i * TILE;
  tile.left = j * TILE;
  tile.load({a + matrix * matrix_stride, row_stride, column_stride, n}, shared.scales);
  if (!SINGLE && first > 0) tile.subtract(l, n);
  subtract_history(tile, shared, stages, planes, progress, SINGLE ? 0 : first);

  if (i == j) {
    const int failed_at = factor_diagonal(tile, shared.posted, shared.reciprocals);
    tile.scale_rows(shared.scales.unscale[0]);
    // Earlier diagonal tiles have all reported by now, so the first failure stands.
    if (threadIdx.x == THREADS - 1 && (j == 0 || (failed_at && !__ldcg(info + matrix))))
      info[matrix] = failed_at ? tile.left + failed_at : 0;
    if (j + 1 < tiles) {
      __syncthreads();
      publish_corner(tile, shared.reciprocals, shared.scales.scale[0], corner);
      announce(progress + i, j + 1);
    }
    tile.store(l, n);
    return;
  }

  tile.scale_columns(shared.scales.unscale[1]);
  await_more_than(j, progress, j, j);
  for (int piece = threadIdx.x; piece < sizeof(Corner) / 16; piece += THREADS)
    klab::cp_async_16(reinterpret_cast<uint4*>(stages[0][0]) + piece, reinterpret_cast<const uint4*>(corner) + piece);
  klab::cp_async_commit();
  klab::cp_async_wait<0>();
  __syncthreads();
  solve_below(tile, reinterpret_cast<const Corner&>(stages[0][0]));
  planes.publish(tile, stages[0][1]);
  announce(progress + i, j + 1);
  tile.scale_rows(shared.scales.unscale[0]);
  tile.store(l, n);
  Tile{{}, tile.left, tile.top}.store(l, n);
}
