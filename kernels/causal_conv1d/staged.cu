// The forward pass on tiles in shared memory. x may have any strides.
//
// Shared memory: a tile of x, one of y, and a row of sequence ids.
#include "staged.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    causal_conv1d_staged(FORWARD_PARAMETERS, unsigned groups, unsigned parts) {
  extern __shared__ __align__(16) unsigned char memory[];
  X* const buffer = reinterpret_cast<X*>(memory);
  const Problem p = PROBLEM;
  if (WHOLE_ROWS) parts = 1;
  const Tile tile(blockIdx.x / parts / groups, blockIdx.x / parts % groups, blockIdx.x % parts);

  const LoadedFilter loaded = load_filter(p, min(tile.channel(), dim - 1));
  State state;
  state.fetch(initial, p, tile.b, tile.channel(), tile.step() == 0 && tile.channel() < dim);
  const X* inputs = tile.stage_rows<TOGETHER, HALO, 0>(buffer, p, p.x);
  const int* staged_ids = tile.stage_ids<0>(buffer + 2 * Tile::room(), p);
  const Outputs outputs(buffer + Tile::room(), y, p, tile);
  await_staged();

  if (const int left = tile.left(p); left > 0) {
    const Filter filter = loaded.widened();
    const Window<0> window(inputs, staged_ids, state, tile.step() == 0);
#pragma unroll
    for (int i = 0; i < STEPS; ++i) outputs.put(i, activated(filtered(filter, window.x + i, window.id + i)), left);

    if (STATES && final_states && left <= STEPS) {
      const int last = PACKED ? staged_ids[left - 1] : 0;
#pragma unroll 1
      for (int t = -HALO; t < 0; ++t) {
        const bool is_state = length + t < 0;
        const int id = PACKED ? staged_ids[is_state ? 0 : left + t] : 0;
        const float input = is_state ? p.state(tile.b, tile.channel(), length + t) : read(inputs + left + t);
        write(final_states + p.state_offset(tile.b, tile.channel(), t), id == last && id >= 0 ? input : 0.0f);
      }
    }
  }
  __syncthreads();
  outputs.unstage();
}
