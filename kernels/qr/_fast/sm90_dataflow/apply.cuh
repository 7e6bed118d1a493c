// Applies finished panels to a wide strip: C − V·Tᵀ·VᵀC, with one sum over the team for each.
#pragma once

#include <klab/trace.cuh>

#include "state.cuh"

// Ordering the next panel takes a while, so it is done while the tensor cores are busy, unless steps may be shorter
// than a fetch.
constexpr bool ORDERS_FIRST = ROUNDED && CLUSTER == 1;

// Applies the panels from `first` up to `end`. If they are `foreign` they come from the teams on the left. Otherwise
// this is the strip's own first half, which is in shared memory already and must stay as it is.
__device__ __forceinline__ void apply_panels(Shared& shared, Phases& phases, Courier& courier, WideStrip& strip,
                                             int first, int end, bool foreign) {
  const bool carries = foreign && is_courier(), rounds = ROUNDED && shared.own().rounding.all();
  const float factor = foreign || own_half() == 1 ? -REFLECTOR_UNSCALE : 0.0f;
#pragma unroll 1
  for (int k = first; k < end; ++k) {
    KLAB_REGION("step", k);
    const auto can_order_next = [&] { return courier.fetched == k + 1 && k + 1 < min(end, courier.known()); };
    if (foreign) {
      KLAB_WAIT("panel", k);
#pragma unroll 1
      while (carries && (courier.fetched == k || (ORDERS_FIRST && can_order_next()))) {
        while (courier.known() <= k) courier.look();
        if (lane_index() == 0) shared.own().saw_deep = courier.saw_deep();
        courier.fetch_next(strip, rounds);
      }
      klab::mbarrier_wait(&courier.arrived[k & 1], phases.next_of_room(k & 1));
    }

    // W = VᵀC.
    KLAB_PHASE("project");
    const int active = strip.slots_from(k);
    const auto meanwhile = [&] {
      if (!ORDERS_FIRST && carries && can_order_next()) courier.fetch_next(strip, rounds);
    };
    const Operands piece(courier.rooms[k & 1].piece, active);
    Band w;
    if (rounds) project_rounded(w, strip, active, piece.v(), meanwhile);
    else project(w, strip, active, piece.v(), meanwhile);
    {
      KLAB_WAIT("team");
      shared.exchange.combine(phases.exchanges++, own_quarter(), w, Add());
    }

    KLAB_PHASE("multiply by T");
    if (rounds) multiply_rounded_by_t(w, piece.t());
    else multiply_by_t(w, piece.t());
    KLAB_PHASE("add the product");
    if (rounds) add_rounded_product(strip, active, piece.v(), w, factor);
    else add_product(strip, active, piece.v(), w, {factor, factor});
    sync_group();
  }
}
