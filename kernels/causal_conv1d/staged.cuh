// A tile of adjacent channels in shared memory, for rows of any length and alignment whose steps lie side by side.
//
// A block's y runs along the channels of one batch entry, and its x along their steps, STEPS to a thread. So no thread
// crosses the end of a row, while global memory is still read and written in whole vectors. STEPS is at least HALO.
// Where a thread's window reaches beyond its row, it holds whatever lies there, and those steps are not used.
#pragma once

#include "../_conv/staging.cuh"
#include "window.cuh"

struct Tile {
  Index b, d, begin;  // the first channel and step

  __device__ __forceinline__ Tile(Index b, Index group, Index part)
      : b(b), d(group * blockDim.y), begin(part * steps()) {}

  static __device__ __forceinline__ int steps() { return blockDim.x * STEPS; }

  // The room of one row, and of all, in elements.
  template <class T> static __device__ __forceinline__ int pitch() {
    return whole_vectors<T>(steps() + 2 * HALO) + PER_VECTOR<T>;
  }
  static __device__ __forceinline__ int room() { return blockDim.y * pitch<X>(); }
  static __device__ __forceinline__ int room_of_ids() { return PACKED * pitch<int>() * sizeof(int) / sizeof(X); }

  static __device__ __forceinline__ Team row() { return {int(threadIdx.x), int(blockDim.x)}; }
  static __device__ __forceinline__ Team block() {
    return {int(threadIdx.y * blockDim.x + threadIdx.x), int(blockDim.x * blockDim.y)};
  }

  // The thread's own.
  __device__ __forceinline__ Index channel() const { return d + threadIdx.y; }
  __device__ __forceinline__ Index step() const { return begin + threadIdx.x * STEPS; }

  // How much of its row is left from the thread's first step on, as far as it matters.
  __device__ __forceinline__ int left(const Problem& p) const {
    return channel() < p.dim ? min(Index(2 * (STEPS + HALO)), p.length - step()) : 0;
  }

  // Starts to copy the tile with a halo, and says where the thread's first step will be.
  // Together: the rows are whole and follow one another in memory.
  template <bool Together, int Behind, int Ahead>
  __device__ __forceinline__ const X* stage_rows(X* buffer, const Problem& p, const View& view) const {
    const Index span = view.offset(p.batch - 1, p.dim - 1, p.length);
    const int count = Behind + steps() + Ahead, own = Behind + threadIdx.x * STEPS;
    if (Together) {
      const int rows = min(Index(blockDim.y), p.dim - d), length = p.length;
      return stage(buffer, view.first, span, view.offset(b, d, 0) - Behind, (rows - 1) * length + count, block()) +
             (threadIdx.y * length + own);
    }
    buffer += threadIdx.y * pitch<X>();
    if (channel() >= p.dim) return buffer;
    if (!STRIDED || view.step_stride == 1)
      return stage(buffer, view.first, span, view.offset(b, channel(), 0) + begin - Behind, count, row()) + own;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const Index t = begin - Behind + i;
      store(buffer + i, t >= 0 && t < p.length ? load<1>(view.at(b, channel(), t)) : Pack<X, 1>{});
    }
    return buffer + own;
  }

  template <int Ahead> __device__ __forceinline__ const int* stage_ids(X* buffer, const Problem& p) const {
    if (!PACKED) return nullptr;
    return stage<true>(reinterpret_cast<int*>(buffer), p.ids, p.batch * p.length, b * p.length + begin - HALO,
                 HALO + steps() + Ahead, block()) +
           (HALO + threadIdx.x * STEPS);
  }
};

// The tile's place in a contiguous output, and in the buffer that it leaves through. WHOLE_ROWS: a row is one tile.
struct Outputs {
  X *global, *staged, *own;
  int count;

  __device__ __forceinline__ Outputs(X* buffer, X* output, const Problem& p, const Tile& tile) {
    global = output + ((tile.b * p.dim + (WHOLE_ROWS ? tile.d : tile.channel())) * p.length + tile.begin);
    staged = buffer + ((WHOLE_ROWS ? 0 : threadIdx.y * Tile::pitch<X>()) + phase_of(global));
    own = staged + ((WHOLE_ROWS ? threadIdx.y * int(p.length) : 0) + threadIdx.x * STEPS);
    if (WHOLE_ROWS) count = min(Index(blockDim.y), p.dim - tile.d) * p.length;
    else count = tile.channel() < p.dim ? min(Index(Tile::steps()), p.length - tile.begin) : 0;
  }

  // Steps beyond the row would fall on the next one if the rows are whole, and otherwise do no harm.
  __device__ __forceinline__ void put(int i, float value, int left) const {
    const auto narrowed = narrow<X, 1>(&value);
    if (!WHOLE_ROWS || i < left) store(own + i, narrowed);
  }

  __device__ __forceinline__ void unstage() const {
    conv::unstage(global, staged, count, WHOLE_ROWS ? Tile::block() : Tile::row());
  }
};

// The inputs and sequence ids of a thread's steps, with HALO before them and Ahead after.
template <int Ahead> struct Window {
  static constexpr int SIZE = HALO + STEPS + Ahead;
  float x[SIZE];
  int id[SIZE];

  __device__ __forceinline__ Window(const X* inputs, const int* ids, const State& initial, bool starts_row) {
#pragma unroll
    for (int i = -HALO; i < STEPS + Ahead; ++i) {
      const bool is_state = i < 0 && starts_row;
      x[HALO + i] = (is_state ? initial.steps[i < 0 ? HALO + i : 0] : load<1>(inputs + i))[0];
      id[HALO + i] = PACKED ? ids[is_state ? 0 : i] : 0;
    }
  }
};
