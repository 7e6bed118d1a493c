// Left-looking Householder QR of a whole batch in one launch.
//
// A team (a block, or a cluster for tall matrices) loads a strip of 32 columns into registers, applies the panels
// to its left as their owners publish them, factors the strip and publishes it in turn. So A is read once and H is
// written once, and later strips catch up while the chain of panels runs. Teams take strips from a counter, left
// to right: whatever one waits for belongs to a team that is already running, so none can wait for ever.
//
// Defines: WARPS a block, SLOTS (chunks of 16 rows a warp), CLUSTER (blocks a team).
// Limit: m ≤ 16·SLOTS·WARPS·CLUSTER. Shared memory: sizeof(Shared), which dataflow.py passes.
#include "_strip_factor.cuh"
#include "_strip_update.cuh"

#if CLUSTER > 1
#define TEAM_SHAPE __cluster_dims__(CLUSTER, 1, 1)
#else
#define TEAM_SHAPE
#endif

static_assert(sizeof(Shared) <= SHARED_BYTES, "dataflow.py must ask for enough shared memory");

__device__ __forceinline__ void sync_team() {
#if CLUSTER > 1
  klab::cluster_sync();
#else
  __syncthreads();
#endif
}

__device__ __forceinline__ int take_task(Shared& shared, int* tickets) {
  if (threadIdx.x == 0 && block_rank() == 0) shared.task = atomicAdd(tickets, 1);
  sync_team();
#if CLUSTER > 1
  return klab::cluster_map(&shared, 0)->task;
#else
  return shared.task;
#endif
}

// `counters` starts as zeros: the ticket counter, then each matrix's progress. `group` matrices advance together.
extern "C" __global__ void TEAM_SHAPE __launch_bounds__(32 * WARPS, (SLOTS > 4 ? 8 : 16) / WARPS)
    qr_dataflow(const float* a, long long matrix_stride, long long row_stride, long long column_stride, float* h,
                float* tau, void* panel_words, int words_per_matrix, int* counters, int batch, int group, int m,
                int n) {
  extern __shared__ __align__(16) unsigned char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);

  const int strips = (n + WIDTH - 1) / WIDTH, reflectors = min(m, n);
  const int task = take_task(shared, counters);
  const int group_start = task / (group * strips) * group, group_size = min(group, batch - group_start);
  const int in_group = task - group_start * strips, index = in_group / group_size;
  const long long matrix = group_start + in_group % group_size;
  const int first_column = index * WIDTH;
  const Panels panels = {static_cast<unsigned*>(panel_words) + matrix * words_per_matrix,
                         (m + CHUNK_ROWS - 1) / CHUNK_ROWS};
  int* progress = counters + 1 + matrix;
  h += matrix * m * n + first_column;

  Strip strip;
  strip.rows = m;
  strip.columns = n - first_column;
  strip.load(shared, a + matrix * matrix_stride + first_column * column_stride, row_stride, column_stride);
  apply_panels(shared, strip, panels, min(index, (reflectors + WIDTH - 1) / WIDTH), progress, h, n);

  // A wide matrix's further strips are all R, and have left already.
  if (first_column < reflectors) {
    const bool has_successor = index + 1 < strips;
    const int steps = has_successor ? WIDTH : reflectors - first_column;
    const int tallest = (panels.chunks - 2 * index + TEAM - 1) / TEAM;
    const Reflector kept = factor_columns(shared, strip, first_column, steps, tallest);
    const bool leads = warp_index() == 0 && block_rank() == 0;
    finish_columns(shared, strip, kept, first_column);
    if (has_successor) {
      publish_v(strip, panels, index);
      if (leads) publish_t(shared, kept, panels.t(index));
      __syncthreads();
      if (threadIdx.x == 0) klab::add_release(progress, 1);
    }
    if (leads && first_column + kept_column() < reflectors)
      tau[matrix * reflectors + first_column + kept_column()] = kept.tau;
#pragma unroll
    for (int s = 0; s < SLOTS; ++s) strip.store(s, h, n);
  }
  if (CLUSTER > 1) sync_team();  // no block may leave while another can still read its shared memory
}
