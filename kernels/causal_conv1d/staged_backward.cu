// All gradients in one pass on tiles in shared memory. x and grad_y may have any strides.
//
// A block takes a slab of `rounds` tiles of the same channels, running on from one batch entry to the next.
// The activation's argument is computed again, the halo's too, so threads exchange nothing but their sums for the
// filter. Those are added in a fixed order, here and in sum_slabs.cu, so the result is the same on every run.
//
// Shared memory: a tile of grad_x, and BUFFERS times one each of x and grad_y and a row of sequence ids.
// With two buffers, a tile is copied while the one before it is worked on. At the end row_sums.cuh takes it all over.
#include "row_sums.cuh"
#include "staged.cuh"

struct Staged {
  int x, grad_y, ids;  // where the thread's first step is in each; pointers that are handed on become generic
};

__device__ __forceinline__ void differentiate_tile(const Problem& p, const Tile& tile, const Filter& filter,
                                                   const X* buffer, const Staged& staged, const State& state,
                                                   const X* grad_final, X* grad_initial, const Outputs& outputs,
                                                   float (&sums)[SUMS]) {
  const int left = tile.left(p);
  const int* ids = reinterpret_cast<const int*>(buffer) + staged.ids;
  const Window<HALO> window(buffer + staged.x, ids, state, tile.step() == 0);
  float of_outputs[STEPS + HALO], of_inputs[window.SIZE] = {};
#pragma unroll
  for (int i = 0; i < STEPS + HALO; ++i) of_outputs[i] = read(buffer + staged.grad_y + i);
#pragma unroll
  for (int i = 0; i < STEPS + HALO; ++i) {
    const Output output(window.id + i, i < left);
    const float of_sum = output.to_inputs(filter, window.x + i, of_outputs[i], of_inputs + i);
    if (i < STEPS) output.to_filter(window.x + i, of_sum, sums);
    if (i >= HALO) outputs.put(i - HALO, of_inputs[i], left);
  }

  settle(sums);
  if (STATES) settle(of_inputs);
  if (STATES && grad_initial && tile.step() == 0) {
#pragma unroll
    for (int t = -HALO; t < 0; ++t)
      write(grad_initial + p.state_offset(tile.b, tile.channel(), t),
            of_inputs[HALO + t] + p.through_final_state(grad_final, tile.b, tile.channel(), t));
  }
  if (STATES && grad_final && left < STEPS + HALO) {
    const int last = PACKED ? ids[left - 1] : 0;
    const X* of_final = klab::computed_once(grad_final + p.state_offset(tile.b, tile.channel(), -left));
#pragma unroll
    for (int i = 0; i < STEPS; ++i) {
      if (unsigned(left - 1 - i) < HALO && (!PACKED || (ids[i] == last && last >= 0)))
        outputs.put(i, of_inputs[HALO + i] + read(of_final + i), STEPS);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    causal_conv1d_staged_backward(BACKWARD_PARAMETERS, unsigned groups, unsigned parts) {
  extern __shared__ __align__(16) unsigned char memory[];
  X* const buffer = reinterpret_cast<X*>(memory);
  const Problem p = PROBLEM;
  if (WHOLE_ROWS) parts = 1;
  const Index group = blockIdx.x % groups, slab = blockIdx.x / groups;
  const Index first_b = (unsigned INDEX)(slab * rounds) / parts;
  Tile next(first_b, group, slab * rounds - first_b * parts);
  rounds = min(Index(rounds), batch * Index(parts) - slab * rounds);

  const auto stage_next = [&](int round) {
    X* const room = buffer + Tile::room() + round % BUFFERS * (2 * Tile::room() + Tile::room_of_ids());
    if (STATES && grad_final && next.left(p) > 0 && next.left(p) <= STEPS)
      klab::prefetch_l2(grad_final + p.state_offset(next.b, next.channel(), -1));
    return Staged{int(next.stage_rows<TOGETHER, HALO, HALO>(room, p, p.x) - buffer),
                  int(next.stage_rows<TOGETHER, 0, HALO>(room + Tile::room(), p, GRAD_Y) - buffer),
                  PACKED ? int(next.stage_ids<HALO>(room + 2 * Tile::room(), p) - reinterpret_cast<int*>(buffer)) : 0};
  };

  const LoadedFilter loaded = load_filter(p, min(next.channel(), dim - 1));
  float sums[SUMS] = {};
  Staged coming = stage_next(0);
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    const Tile tile = next;
    State state;
    state.fetch(initial, p, tile.b, tile.channel(), tile.step() == 0 && tile.channel() < dim);
    const Staged staged = coming;
    next.begin += Tile::steps();
    if (WHOLE_ROWS || next.begin >= length) next.begin = 0, ++next.b;
    if (BUFFERS > 1) commit_staged();
    if (BUFFERS > 1 && round + 1 < rounds) coming = stage_next(round + 1);
    const Outputs outputs(buffer, grad_x, p, tile);
    await_staged<BUFFERS - 1>();
    if (tile.left(p) > 0)
      differentiate_tile(p, tile, loaded.widened(), buffer, staged, state, grad_final, grad_initial, outputs, sums);
    __syncthreads();
    if (BUFFERS == 1 && round + 1 < rounds) coming = stage_next(0);
    outputs.unstage();
  }
  __syncthreads();
  add_up_rows(sums, reinterpret_cast<float*>(memory), FILTER_GRADIENTS, slab, next.channel());
}
