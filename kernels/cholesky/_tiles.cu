// Left-looking Cholesky factorization by 64 × 64 tiles, in one launch for a whole batch.
//
// A block owns one tile below the diagonal. It subtracts the products of the finished tiles to its left as they are
// published, solves against the diagonal tile above, and publishes the result. The block just below the diagonal
// goes on to factor the next diagonal tile, so the serial chain changes hands only once every 64 columns.
// Blocks take tiles from a counter, column by column: whatever one waits for belongs to a block that is already
// running, so none can wait for ever. A bad pivot spreads NaN through its own matrix only, and stops nothing.
//
// Define PAIRS when n is even and rows of A are contiguous and 8-byte aligned.
// Shared memory: 5 KB, and two dynamic stages of two Operands, 64 KB.
#include "_tile_factor.cuh"

using Stage = Operand[2];

struct Shared {
  FactorSpace space;
  Scales scales;
  int task, ready[2];
};

// What the blocks of one matrix share. Row i of its tiles has one counter: how many of them are published.
struct Published {
  Corner* corners;
  Planes planes;
  int* progress;
};

// Tile (i, j) takes steps k ≤ j. Step k < j multiplies tiles (i, k) and (j, k); step j solves against corner j.
struct Steps {
  Published published;
  Stage* stages;
  int i, j;

  // The first step whose tiles are not known to be published. Call it from a whole warp.
  __device__ __forceinline__ int poll() const {
    const int count = threadIdx.x < 2 ? klab::load_acquire(published.progress + (threadIdx.x ? i : j)) : 0;
    const int in_row_i = __shfl_sync(ALL_LANES, count, 1);
    return min(uniform(count), in_row_i < j ? in_row_i : j + 1);
  }

  __device__ __forceinline__ void fetch(int k) const {
    Stage& stage = stages[k & 1];
    if (k < j) {
      published.planes.fetch(stage[0], i * TILE, k * TILE);
      published.planes.fetch(stage[1], j * TILE, k * TILE);
    } else {
      const uint4* from = klab::computed_once(reinterpret_cast<const uint4*>(published.corners[j]) + threadIdx.x);
#pragma unroll
      for (int octet = 0; octet < 8; ++octet)
        if (threadIdx.x >= 16 * octet)
          klab::cp_async_16(reinterpret_cast<uint4*>(stage[0]) + THREADS * octet + threadIdx.x, from + THREADS * octet);
    }
    klab::cp_async_commit();
  }

  // Returns once step k's tiles are in shared memory, and has step k + 1's on their way if they are published.
  // `ready` is the last poll's answer; all steps before it, up to k, have been fetched.
  __device__ __forceinline__ void begin(int k, int& ready, Shared& shared) const {
    if (ready <= k) {
      if (threadIdx.x < 32)
        while ((ready = poll()) <= k) continue;
      __syncthreads();
      fetch(k);
    }
    if (threadIdx.x < 32 && ready <= k + 1 && k < j) ready = poll();
    if (threadIdx.x == 0) shared.ready[k & 1] = ready;
    klab::cp_async_wait<0>();
    __syncthreads();
    ready = uniform(shared.ready[k & 1]);
    if (k < j && k + 1 < ready) fetch(k + 1);
  }
};

// Factors tile columns from `first` up to `last`. When first > 0, `history` holds the scaled product of the columns
// before them, for each matrix from tile row `first` down. `counters` starts as zeros: a ticket counter for each tile
// column that a launch may start from, then each matrix's progress. `group` matrices advance together.
extern "C" __global__ void __launch_bounds__(THREADS, 3)
    cholesky_tiles(const float* input, long long matrix_stride, long long row_stride, long long column_stride, float* l,
                   int* info, void* scratch, int* counters, const float* history, int batch, int group, int n,
                   int first, int last) {
  extern __shared__ __align__(16) unsigned char memory[];
  __shared__ __align__(16) Shared shared;
  const int tiles = (n + TILE - 1) / TILE;

  // Find the tile. The first diagonal tile has a block of its own.
  if (threadIdx.x == 0) shared.task = atomicAdd(counters + first, 1);
  __syncthreads();
  const int task = uniform(shared.task), per_matrix = 1 + (last - first) * (2 * tiles - first - last - 1) / 2;
  const int group_start = task / (group * per_matrix) * group, group_size = min(group, batch - group_start);
  const int in_group = task - group_start * per_matrix;
  const long long matrix = group_start + in_group % group_size;
  int i = in_group / group_size + first, j = first;
  for (; i >= tiles; i -= tiles - j - 1) ++j;
  const bool has_below = i > j, has_diagonal = i <= j + 1 && i < last;
  const int side = (tiles - 1) * TILE;
  Corner* corners = reinterpret_cast<Corner*>(static_cast<float*>(scratch) + matrix * side * (side + TILE));
  const Published published = {
      corners, {reinterpret_cast<uint4*>(corners + tiles - 1), side}, counters + (matrix + 1) * tiles};
  const Steps steps = {published, reinterpret_cast<Stage*>(memory), i, j};
  const Matrix a = {input + matrix * matrix_stride, row_stride, column_stride, n};
  l += matrix * n * n;

  // Load and scale.
  Tile below = {{}, i * TILE, j * TILE}, diagonal = {{}, i * TILE, i * TILE};
  if (has_below) below.load(a);
  if (has_diagonal) diagonal.load(a);
  if (has_below && threadIdx.x < 32) {
    const int ready = steps.poll();
    if (threadIdx.x == 0) shared.ready[~first & 1] = ready;
  }
  shared.scales.compute(a, i * TILE, j * TILE);
  __syncthreads();
  int ready = has_below ? uniform(shared.ready[~first & 1]) : 0;
  if (has_below && first < ready) steps.fetch(first);
  if (has_below) below.scale(shared.scales.rows, shared.scales.columns);
  if (has_diagonal) diagonal.scale(shared.scales.rows, shared.scales.rows);
  if (first > 0) {
    const int width = (last - first) * TILE, done = first * TILE;
    const Matrix product = {history + (matrix * (tiles * TILE - done) - done) * width - done, width, 1, n};
    if (has_below) below.subtract(product);
    if (has_diagonal) diagonal.subtract(product);
  }

  if (has_below) {
    for (int k = first;; ++k) {
      steps.begin(k, ready, shared);
      if (k == j) break;
      const Stage& stage = steps.stages[k & 1];
      const LeftRows left(stage[0]);
      subtract_product(below, left, stage[1]);
      if (has_diagonal) subtract_product(diagonal, left, stage[0], lower_octets());
    }
    Stage& stage = steps.stages[j & 1];
    solve_below(below, reinterpret_cast<const Corner&>(stage[0]), stage[1]);
    published.planes.publish(stage[1], below.top, below.left);
    __syncthreads();
    if (has_diagonal) subtract_product(diagonal, LeftRows(stage[1]), stage[1], lower_octets());
  }

  // A release waits for memory, so the first warp announces `below` only once the chain no longer needs it.
  const bool has_successor = i + 1 < tiles;
  Octet* results = reinterpret_cast<Octet*>(steps.stages[~j & 1]);
  const int failed_at =
      has_diagonal ? factor_diagonal<true>(diagonal, shared.space, results, has_successor ? corners[i] : nullptr) : 0;
  if (has_below && threadIdx.x == 0) klab::store_release(published.progress + i, j + 1);
  if (has_diagonal) {
    if (has_successor) __syncthreads();
    if (threadIdx.x == THREADS - 1) {
      // Earlier diagonal tiles have all reported by now, so the first failure stands.
      const bool failed = failed_at && diagonal.left + failed_at <= n;
      if (i == 0 || (failed && !__ldcg(info + matrix))) info[matrix] = failed ? diagonal.left + failed_at : 0;
      if (has_successor) klab::store_release(published.progress + i, i + 1);
    }
    diagonal.store_factor(l, n, shared.scales, results);
  }
  if (has_below) {
    below.store_factor(l, n, shared.scales, results);
    store_zeros(l, n, below.left, below.top);
  }
}
