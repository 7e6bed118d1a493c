// Left-looking Householder QR of a whole batch in one launch, for Hopper. Teams take strips and wait for each other as
// in sm80_dataflow/narrow.cu. A team takes 64 columns, applies the panels to their left by wgmma, and factors one half
// after the other: from its Gram matrix where that is accurate, and else a column at a time. It then takes another
// strip, which it loads while it stores the last.
//
// Two things cost several percent, and `klab asm` shows both. What a strip runs must stay within the instruction
// cache's 8,192 instructions, so both halves pass through one loop. And the compiler must see that warps stay together,
// or it wraps every branch in BSSY; hence the __syncwarp calls. strip.cuh has the layout, the defines and the limits.
// klab: arch == 90a
#define UNIFORM_WARP_INDEX

#include <klab/early_start.cuh>
#include <klab/shared.cuh>
#include <klab/trace.cuh>

#include "apply.cuh"
#include "halves.cuh"

KLAB_SHARED_BYTES(sizeof(Shared));
KLAB_STARTS_EARLY();

// `counters` starts with `skip` zeros: the ticket counter, then each matrix's news for each warpgroup (see panels.cuh).
// Each matrix's panels follow. `group` matrices advance together, and each has so many `strips` and `panels`. A strip
// `is_awaited` if the next of its matrix is likely to be under way.
extern "C" __global__ void TEAM_SHAPE __launch_bounds__(32 * WARPS, 8 / WARPS)
    qr_wide(const float* a, float* h, float* tau, int* counters, long long matrix_stride, long long row_stride,
            long long column_stride, int skip, int words_per_matrix, int batch, int group, int m, int n, int strips,
            int panels, bool is_awaited) {
  KLAB_TRACE();
  keep_warp_index();
  extern __shared__ __align__(128) unsigned char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  OfWarpgroup& own = shared.own();
  Phases phases;
  WideStrip strip(m);

  // Strips come in through the rooms. The copies hold their warps up, so the half that is stored first makes them.
  const auto source_of = [&](Task task) -> Source {
    const int left = task.index * WIDE;
    return {a + task.matrix * matrix_stride + left * column_stride, m, n - left, row_stride, column_stride};
  };
  const auto begin_to_load = [&](Task task) {
    if (task.matrix >= batch || own_half() == 1) return;
#pragma unroll 1
    for (int part = 0; part < 2; ++part) source_of(task).stage(shared.room(part).staging, strip, part);
  };

  KLAB_PHASE("take a strip");
  if (threadIdx.x == 32) shared.start();
  klab::await_earlier_kernels();
  Task task = take_task(shared.first_ticket, counters, strips, batch, group);
  begin_to_load(task);

  while (task.matrix < batch) {
    const long long matrix = task.matrix, own_index = matrix * GROUPS + group_member();
    const int left = task.index * WIDE, first_panel = 2 * task.index, on_left = min(first_panel, panels);
    const int halves = min(panels - on_left, 2);

    // Load the strip. Until it has left the rooms, the first panel comes only as far as L2.
    KLAB_PHASE("load", task.index);
    unsigned* pieces = reinterpret_cast<unsigned*>(counters) + skip + own_index * (words_per_matrix / GROUPS);
    Courier courier = {&shared.room(0), own.arrived, pieces, counters + 1 + own_index};
    if (on_left > 0 && own_half() == 0) prefetch_first(pieces, strip);
    if (on_left > 0 && is_courier()) courier.look();
    take_part<0>(strip, shared.room(0).staging), take_part<1>(strip, shared.room(1).staging);
    klab::fence_async_proxy();
    sync_group();
#pragma unroll 1
    while (is_courier() && courier.fetched < min(min(on_left, 2), courier.known())) courier.fetch_next(strip, false);
    if (is_courier() && lane_index() == 0) {
      own.h = h + matrix * m * n + left, own.tau = tau + matrix * min(m, n);
      own.pieces = pieces, own.saw_deep = courier.saw_deep();
    }

    KLAB_PHASE("scale");
    const auto over_team = [&](Band& values) {
      if (!ROUNDED) return shared.exchange.combine(phases.exchanges++, own_quarter(), values, Largest());
      add_norms(values, strip);
      shared.exchange.combine(phases.exchanges++, own_quarter(), values, LargestOrSum());
      vote_on_rounding(own.rounding, values, m, n);
    };
    const bool is_deep = strip.scale_columns(own.unscale, first_panel + own_half() + 2, over_team);
    if (lane_index() == 0) own.is_deep[own_quarter()] = is_deep;
    sync_group();

    // Each half makes two passes, before and after it is factored. One more `ends` the strip.
#pragma unroll 1
    for (int pass = 0;; ++pass) {
      const int half = pass >> 1, k = first_panel + half;
      const bool is_factored = pass & 1, ends = half == halves, has_published = half > 0 && k * WIDTH < n;
      if (!is_factored) {
        // Apply the panels on the left, or the first half to the second.
        KLAB_PHASE("apply panels");
        const int end = half == 0 ? on_left : half == 1 && has_published ? k : 0;
        apply_panels(shared, phases, courier, strip, half ? first_panel : 0, end, half == 0);

        // A team that has come this far will be the next to be free.
        KLAB_PHASE("store");
        if (half == 0 && warp_index() == 2)
          shared.next.order([&] { return task_of(draw_ticket(counters), strips, batch, group); });

        // Announcing takes a while, and longer behind stores. An awaited strip does it first, and others once and last.
        const bool has_sent = has_published && is_sender(half - 1);
        if (has_sent && is_awaited) courier.announce(k - 1, is_deep_by(own, k - 1));
        else if (has_sent && ends) klab::bulk_store_wait_for_reads();
        else if (has_sent) courier.finish_sending();
        if (ends) __syncthreads(), begin_to_load(shared.next.get(phases.of_strip()));

        // Store all but the corners. Unless the strip is awaited, its first half goes while the second is written.
        if (is_awaited ? ends : ends ? own_half() >= half - 1 : own_half() == half - 1) {
          const float *unscale = own.unscale + strip.column(), *gain = shared.corner.gain + strip.column();
          const float2 gains = own_half() < half ? float2{gain[0], gain[1]} : float2{};
          const Destination to = {own.h, m, n - left, n};
          to.store(strip, first_panel + own_half(), {unscale[0], unscale[1]}, gains);
        }
        __syncwarp();
        if (ends) {
          if (has_sent && !is_awaited) courier.announce(k - 1, is_deep_by(own, k - 1));
          break;
        }
      }

      KLAB_PHASE("write a half", k);
      write_half(shared, strip, m, n, k, is_factored);
      sync_group();
      if (is_factored) {
        if ((k + 1) * WIDTH < n && is_sender(half)) courier.send(own.pieces, strip, k);
        __syncwarp();
        continue;
      }
      sum_half(shared, phases, strip, m, k);

      // The second warpgroup has no part in the corner, and fetches both warpgroups' next rows as far as L2.
      if (half == 1 && group_index() == 1) {
        const Task next = shared.next.get(phases.of_strip());
        if (next.matrix < batch) source_of(next).prefetch(strip.lowest + (warp_index() & 2 ? CLUSTER : 0));
        __syncwarp();
      }
      factor_half(shared, strip, m, n, k);
    }
    task = shared.next.get(phases.of_strip());
    phases.end_strip();
  }
  if (CLUSTER > 1) sync_team();  // the first block's ticket may still be read
}
