// The four scans as one cross-shaped stencil, on a patch of ROWS × COLUMNS outputs in a thread's registers.
//
// A scan and its mirror image meet the pixel at offset o along a line with taps o and -o, so inside the plane the two
// merge into one multiply-add. Beyond the end of the line both go on at its far end, but on different lines:
// before the start, the forward scan is on the previous line and the mirrored one on the next; after the end, the
// other way round. A patch's halo is therefore read with wrap-around, and each scan selects its own line.
//
// Limits: COLUMNS divides the width, ROWS is at most the height, and RADIUS is at most either.
#pragma once

#include "../_conv/elements.cuh"

using namespace conv;
using Index = INDEX;
constexpr int RADIUS = TAPS / 2;
constexpr int PIECE = smaller(COLUMNS, power_of_two_from(RADIUS));  // columns of the halo that one load takes
constexpr int PIECES = ceil_div(RADIUS, PIECE);

struct Filter {
  float taps[TAPS], bias;

  __device__ __forceinline__ Filter(const WEIGHT* weights, const WEIGHT* biases, Index channel) {
#pragma unroll
    for (int k = 0; k < TAPS; ++k) taps[k] = read(weights + channel * TAPS + k);
    bias = biases ? read(biases + channel) : 0.0f;
  }

  __device__ __forceinline__ float merged(int offset) const {
    const int distance = offset < 0 ? -offset : offset;
    return taps[RADIUS + distance] + taps[RADIUS - distance];
  }

  // Adds a halo pixel, as the scan that is on the previous line sees it and as the one on the next does.
  template <bool MayDiffer>
  __device__ __forceinline__ void add_halo(float& sum, int distance, float previous, float next) const {
    if (distance > RADIUS) return;
    if (MayDiffer) sum = fmaf(taps[RADIUS - distance], previous, fmaf(taps[RADIUS + distance], next, sum));
    else sum = fmaf(merged(distance), next, sum);
  }
};

// Patches are numbered along the rows of a plane. The last ones move up to end with it, and repeat some rows.
struct Patch {
  Index plane, top, left, first_new_row;

  __device__ __forceinline__ Patch(unsigned INDEX number, Index height, Index width) {
    const unsigned INDEX across = width / COLUMNS, down = (height + ROWS - 1) / ROWS, band = number / across;
    plane = band / down;
    left = number % across * COLUMNS;
    first_new_row = band % down * ROWS;
    top = min(first_new_row, height - ROWS);
  }

  __device__ __forceinline__ bool is_near_edge(Index height, Index width) const {
    return top < RADIUS || left < RADIUS || top + ROWS + RADIUS > height || left + COLUMNS + RADIUS > width;
  }

  // To a contiguous plane.
  __device__ __forceinline__ void store_into(X* first, Index width, const float (&sums)[ROWS][COLUMNS]) const {
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const auto narrowed = narrow<X, COLUMNS>(sums[r]);
      if (top + r >= first_new_row) store(first + ((top + r) * width + left), narrowed);
    }
  }
};

// A place in a plane. Its neighbours' addresses cost one instruction each, or none along a row.
struct Cursor {
  const X* pixel;
  Index row_stride, column_stride;

  __device__ __forceinline__ Cursor moved(Index rows, Index columns) const {
    return {pixel + (long long)rows * row_stride + (long long)columns * column_stride, row_stride, column_stride};
  }

  template <int N> __device__ __forceinline__ Pack<X, N> read(bool wanted = true) const {
    return wanted ? load<N>(pixel) : Pack<X, N>{};
  }
};

// A plane, as seen from the top left corner of a patch.
struct Plane {
  Cursor corner;
  Index top, left, height, width;

  __device__ __forceinline__ Plane(Cursor origin, const Patch& patch, Index height, Index width)
      : corner(origin.moved(patch.top, patch.left)), top(patch.top), left(patch.left), height(height), width(width) {}
};

// A row above or below the patch. Where it has wrapped, the scans need the pixels beside it too.
struct HaloRow {
  bool wrapped;
  Pack<X, COLUMNS> middle;
  Pack<X, 1> left, right;

  __device__ __forceinline__ void fetch(const Plane& plane, int offset, bool may_wrap) {
    wrapped = may_wrap && (offset < 0 ? plane.top < -offset : plane.top + offset >= plane.height);
    const Cursor start = plane.corner.moved(offset + (!wrapped ? 0 : offset < 0 ? plane.height : -plane.height), 0);
    middle = start.read<COLUMNS>();
    left = start.moved(0, -1).read<1>(wrapped && plane.left > 0);
    right = start.moved(0, COLUMNS).read<1>(wrapped && plane.left + COLUMNS < plane.width);
  }

  __device__ __forceinline__ float previous(int c) const { return !wrapped ? middle[c] : c ? middle[c - 1] : left[0]; }
  __device__ __forceinline__ float next(int c) const {
    return !wrapped ? middle[c] : c + 1 < COLUMNS ? middle[c + 1] : right[0];
  }
};

// PIECE columns beside the patch. Where they have wrapped, the scans need the rows above and below them too.
struct HaloColumns {
  bool wrapped;
  Pack<X, PIECE> rows[ROWS + 2];

  __device__ __forceinline__ void fetch(const Plane& plane, int offset, bool may_wrap) {
    wrapped = may_wrap && (offset < 0 ? plane.left < -offset : plane.left + offset >= plane.width);
    const Cursor start = plane.corner.moved(0, offset + (!wrapped ? 0 : offset < 0 ? plane.width : -plane.width));
#pragma unroll
    for (int r = 0; r < ROWS; ++r) rows[r + 1] = start.moved(r, 0).read<PIECE>();
    rows[0] = start.moved(-1, 0).read<PIECE>(wrapped && plane.top > 0);
    rows[ROWS + 1] = start.moved(ROWS, 0).read<PIECE>(wrapped && plane.top + ROWS < plane.height);
  }

  __device__ __forceinline__ float previous(int r, int c) const { return wrapped ? rows[r][c] : rows[r + 1][c]; }
  __device__ __forceinline__ float next(int r, int c) const { return wrapped ? rows[r + 2][c] : rows[r + 1][c]; }
};

// A patch that is known to be far from every edge needs no selecting, and half the multiply-adds for its halo.
template <bool MayWrap>
__device__ __forceinline__ void filter_patch(const Plane& plane, const Filter& filter, float (&sums)[ROWS][COLUMNS]) {
  // Load. Halos are numbered outwards from the patch.
  Pack<X, COLUMNS> own[ROWS];
  HaloRow above[larger(1, RADIUS)], below[larger(1, RADIUS)];
  HaloColumns before[larger(1, PIECES)], after[larger(1, PIECES)];
#pragma unroll
  for (int r = 0; r < ROWS; ++r) own[r] = plane.corner.moved(r, 0).read<COLUMNS>();
#pragma unroll
  for (int i = 0; i < RADIUS; ++i) {
    above[i].fetch(plane, -1 - i, MayWrap);
    below[i].fetch(plane, ROWS + i, MayWrap);
  }
#pragma unroll
  for (int i = 0; i < PIECES; ++i) {
    before[i].fetch(plane, -(i + 1) * PIECE, MayWrap);
    after[i].fetch(plane, COLUMNS + i * PIECE, MayWrap);
  }

  // Add up.
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
      float sum = fmaf(fmaf(4.0f, filter.taps[RADIUS], 1.0f), own[r][c], 4.0f * filter.bias);
#pragma unroll
      for (int o = -RADIUS; o <= RADIUS; ++o) {
        if (o && r + o >= 0 && r + o < ROWS) sum = fmaf(filter.merged(o), own[r + o][c], sum);
        if (o && c + o >= 0 && c + o < COLUMNS) sum = fmaf(filter.merged(o), own[r][c + o], sum);
      }
#pragma unroll
      for (int i = 0; i < RADIUS; ++i) {
        const HaloColumns &left = before[i / PIECE], &right = after[i / PIECE];
        const int in_left = PIECE - 1 - i % PIECE, in_right = i % PIECE;
        filter.add_halo<MayWrap>(sum, r + 1 + i, above[i].previous(c), above[i].next(c));
        filter.add_halo<MayWrap>(sum, ROWS - r + i, below[i].previous(c), below[i].next(c));
        filter.add_halo<MayWrap>(sum, c + 1 + i, left.previous(r, in_left), left.next(r, in_left));
        filter.add_halo<MayWrap>(sum, COLUMNS - c + i, right.previous(r, in_right), right.next(r, in_right));
      }
      sums[r][c] = sum;
    }
  }
}
