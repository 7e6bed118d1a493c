// Any plane, whatever its alignment: a block copies some whole planes, or some bands of one, to shared memory in
// 16-byte vectors. Each thread filters a patch from there, and the outputs leave the same way. x must be contiguous.
//
// Defines:
//   ALIGNED        pixels an access to shared memory
//   PARTS          a block has only part of a plane
//   PLANES_FIRST   a warp runs along the planes before the patches, so that its threads wrap at the same edges
//   HEIGHT, WIDTH  the plane's, or 0 if only the arguments say. Where a patch spans the plane they must be given, so
//                  that the compiler finds the halo among the patch's own pixels. With both, THREADS is exact
//   PADDING        pixels between planes in shared memory. It needs both sizes, and planes of whole, aligned vectors
//
// Shared memory: the block's rows, RADIUS more on either side of a part, and four vectors.
#include "../_conv/staging.cuh"
#include "stencil.cuh"

constexpr bool WHOLE_HEIGHT = HEIGHT == ROWS, WHOLE_WIDTH = WIDTH == COLUMNS;
constexpr int PIECE = WHOLE_WIDTH ? ALIGNED : smaller(ALIGNED, power_of_two_from(RADIUS));  // of the halo at the sides
constexpr int REACH = larger(1, ceil_div(RADIUS, PIECE)) * PIECE;

// Cuts a line into pieces of Size pixels. The first pieces overlap by Unit pixels, so that the last ends with the line.
// The planner sees to it that a piece either touches an end or is at least RADIUS from it.
template <int Size, int Unit> struct Cut {
  int pieces, overlaps;

  __device__ __forceinline__ Cut(unsigned length)
      : pieces((length + Size - 1) / Size), overlaps((pieces * Size - length) / Unit) {}

  __device__ __forceinline__ int start(int piece) const { return piece * Size - min(piece, overlaps) * Unit; }

  // Each pixel has one owner, since two would round it differently.
  __device__ __forceinline__ bool owns(int piece, int pixel) const { return pixel < Size - Unit || piece >= overlaps; }
};

// N adjacent pixels of a row, as they lay in memory.
template <int N, int Piece> struct Pixels {
  Pack<X, Piece> pieces[N / Piece];

  __device__ __forceinline__ void fetch(const X* first) {
#pragma unroll
    for (int i = 0; i < N / Piece; ++i) pieces[i] = load<Piece>(first + i * Piece);
  }

  __device__ __forceinline__ float operator[](int i) const { return pieces[i / Piece][i % Piece]; }
};

template <bool Wrapped, int Length, int Depth, class Sum>
__device__ __forceinline__ void add_lines(const Filter& filter, const float (*lines)[Length + 2], Sum sum) {
#pragma unroll
  for (int i = 0; i < RADIUS; ++i)
#pragma unroll
    for (int depth = 0; depth < smaller(Depth, RADIUS - i); ++depth)
#pragma unroll
      for (int j = 0; j < Length; ++j)
        filter.add_halo<Wrapped>(sum(depth, j), i + 1 + depth, lines[i][j + 1 - Wrapped], lines[i][j + 1 + Wrapped]);
}

// Adds the halo beyond one side of a patch, which is Length pixels long and Depth deep. halo(i, j) is the pixel i + 1
// beyond place j of the side, and sum(i, j) the output i within it. Where the side wraps, the scans also need
// corner(i, -1) and corner(i, Length), if the plane has those lines.
template <int Length, int Depth, class Halo, class Corner, class Sum>
__device__ __forceinline__ void add_side(const Filter& filter, bool wrapped, bool has_previous, bool has_next,
                                         Halo halo, Corner corner, Sum sum) {
  float lines[larger(1, RADIUS)][Length + 2];
#pragma unroll
  for (int i = 0; i < RADIUS; ++i)
#pragma unroll
    for (int j = 0; j < Length; ++j) lines[i][j + 1] = halo(i, j);
  if (!wrapped) return add_lines<false, Length, Depth>(filter, lines, sum);
#pragma unroll
  for (int i = 0; i < RADIUS; ++i) {
    lines[i][0] = has_previous ? corner(i, -1) : 0.0f;
    lines[i][Length + 1] = has_next ? corner(i, Length) : 0.0f;
  }
  add_lines<true, Length, Depth>(filter, lines, sum);
}

// Which edges of its plane a patch touches.
struct Edges {
  bool top, bottom, left, right;
};

// `first` points at the topmost of the RADIUS rows above or below the patch.
template <bool Below>
__device__ __forceinline__ void add_rows(const Filter& filter, const X* first, int width, Edges edges,
                                         float (&sums)[ROWS][COLUMNS]) {
  const auto row = [&](int i) { return first + (Below ? i : RADIUS - 1 - i) * width; };
  Pixels<COLUMNS, ALIGNED> rows[larger(1, RADIUS)];
#pragma unroll
  for (int i = 0; i < RADIUS; ++i) rows[i].fetch(row(i));
  add_side<COLUMNS, ROWS>(
      filter, Below ? edges.bottom : edges.top, !edges.left, !edges.right, [&](int i, int c) { return rows[i][c]; },
      [&](int i, int c) { return read(row(i) + c); },
      [&](int i, int c) -> float& { return sums[Below ? ROWS - 1 - i : i][c]; });
}

// `first` points at the leftmost of the REACH columns before or after the patch.
template <bool After>
__device__ __forceinline__ void add_columns(const Filter& filter, const X* first, int width, Edges edges,
                                            float (&sums)[ROWS][COLUMNS]) {
  const auto column = [](int i) { return After ? i : REACH - 1 - i; };
  Pixels<REACH, PIECE> rows[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; ++r) rows[r].fetch(first + r * width);
  add_side<ROWS, COLUMNS>(
      filter, After ? edges.right : edges.left, !edges.top, !edges.bottom,
      [&](int i, int r) { return rows[r][column(i)]; },
      [&](int i, int r) { return read(first + r * width + column(i)); },
      [&](int i, int r) -> float& { return sums[r][After ? COLUMNS - 1 - i : i]; });
}

// `first_rows` and `last_rows` point at the plane's first and last RADIUS rows, in the column of the patch's corner.
__device__ __forceinline__ void filter_patch(const Filter& filter, const X* corner, const X* first_rows,
                                             const X* last_rows, int width, Edges edges, float (&sums)[ROWS][COLUMNS]) {
  Pixels<COLUMNS, ALIGNED> own[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; ++r) own[r].fetch(corner + r * width);
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
      sums[r][c] = filter.centre(own[r][c]);
#pragma unroll
      for (int o = -RADIUS; o <= RADIUS; ++o) {
        if (o && r + o >= 0 && r + o < ROWS) sums[r][c] = fmaf(filter.merged(o), own[r + o][c], sums[r][c]);
        if (o && c + o >= 0 && c + o < COLUMNS) sums[r][c] = fmaf(filter.merged(o), own[r][c + o], sums[r][c]);
      }
    }
  }
  if (!RADIUS) return;
  add_rows<false>(filter, edges.top ? last_rows : corner - RADIUS * width, width, edges, sums);
  add_rows<true>(filter, edges.bottom ? first_rows : corner + ROWS * width, width, edges, sums);
  add_columns<false>(filter, corner + (edges.left ? width - REACH : -REACH), width, edges, sums);
  add_columns<true>(filter, corner + (edges.right ? COLUMNS - width : COLUMNS), width, edges, sums);
}

// Calls move(place in memory, place in the tile) for each vector of so many padded planes.
template <class Move> __device__ __forceinline__ void move_padded(int planes, Team block, Move move) {
  constexpr unsigned N = PER_VECTOR<X>, PLANE = larger(1, HEIGHT * WIDTH);
#pragma unroll 1
  for (unsigned i = block.member * N; i < planes * PLANE; i += block.size * N) move(i, i + i / PLANE * PADDING);
}

// A block's axes as strips, bands and planes.
__device__ __forceinline__ int3 along_axes(int x, int y, int z) { return PLANES_FIRST ? int3{y, z, x} : int3{x, y, z}; }

// Were the filter __restrict__, the compiler would put off loading it until the pixels have come.
extern "C" __global__ void __launch_bounds__(THREADS)
    cross_scan_conv_staged(const X* x, const WEIGHT* weight, const WEIGHT* bias, X* y, Index planes, Index channels,
                           int height, int width, unsigned parts) {
  extern __shared__ __align__(16) unsigned char memory[];
  X* const tile = reinterpret_cast<X*>(memory);
  if (HEIGHT) height = HEIGHT;
  if (WIDTH) width = WIDTH;
  const Cut<ROWS, 1> bands(height);
  const Cut<COLUMNS, ALIGNED> strips(width);
  const Team block{int((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x),
                   HEIGHT && WIDTH ? THREADS : int(blockDim.x * blockDim.y * blockDim.z)};

  const int3 place = along_axes(threadIdx.x, threadIdx.y, threadIdx.z);
  const int3 extent = along_axes(blockDim.x, blockDim.y, blockDim.z);

  // The block's outputs run from row `begin` of its first plane to row `end` of its last.
  const Index first_plane = PARTS ? blockIdx.x / parts : Index(blockIdx.x) * extent.z;
  const int first_band = PARTS ? blockIdx.x % parts * extent.y : 0;
  const int end_band = PARTS ? min(first_band + extent.y, bands.pieces) : bands.pieces;
  const int own_planes = PARTS ? 1 : min(Index(extent.z), planes - first_plane);
  const int begin = PARTS ? bands.start(first_band) : 0, end = PARTS ? bands.start(end_band) : own_planes * height;

  // Load. Part of a plane comes with its halo, which at the top or the bottom lies at the plane's other end.
  const int slot = PARTS ? 0 : min(place.z, own_planes - 1);
  const LoadedFilter filter(weight, bias, (unsigned INDEX)(first_plane + slot) % (unsigned INDEX)channels);
  const Index origin = first_plane * height * width, span = planes * height * width;
  const int from = PARTS ? max(0, begin - RADIUS) : 0;
  const int to = PARTS ? min(height, bands.start(end_band - 1) + ROWS + RADIUS) : end, count = (to - from) * width;
  const X *near = tile, *far = tile;
  if (!PADDING) near = stage(tile, x, span, origin + Index(from) * width, count, block);
  else move_padded(own_planes, block, [&](unsigned i, unsigned j) { copy_vector<false>(tile + j, x + origin + i); });
  if (PARTS && (begin == 0 || end == height)) {
    const Index first = origin + (begin ? 0 : Index(height - RADIUS) * width);
    far = stage(tile + whole_vectors<X>(near - tile + count), x, span, first, RADIUS * width, block);
  }

  // Filter. Idle threads repeat the last patch.
  const bool busy = PARTS ? first_band + place.y < end_band : place.z < own_planes;
  const int band = WHOLE_HEIGHT ? 0 : PARTS ? min(first_band + place.y, end_band - 1) : place.y;
  const int strip = WHOLE_WIDTH ? 0 : place.x, top = bands.start(band), left = strips.start(strip);
  const X* const corner = near + ((slot * height + top - from) * width + slot * PADDING + left);
  const X* const first_rows = PARTS ? far + left : corner - top * width;
  const X* const last_rows = PARTS ? far + left : first_rows + (height - RADIUS) * width;
  await_staged();
  float sums[ROWS][COLUMNS];
  const Edges edges{top == 0, top + ROWS == height, left == 0, left + COLUMNS == width};
  filter_patch(Filter(filter), corner, first_rows, last_rows, width, edges, sums);
  __syncthreads();

  // The outputs take the inputs' place.
  y += origin + Index(begin) * width;
  X* const outputs = tile + (PADDING ? 0 : phase_of(y));
  if (busy) {
    X* row = outputs + ((slot * height + top - begin) * width + slot * PADDING + left);
#pragma unroll
    for (int r = 0; r < ROWS; ++r, row += width) {
#pragma unroll
      for (int c = 0; c < COLUMNS; c += ALIGNED) {
        const auto narrowed = narrow<X, ALIGNED>(&sums[r][c]);
        if (bands.owns(band, r) && strips.owns(strip, c)) store(row + c, narrowed);
      }
    }
  }
  __syncthreads();
  if (!PADDING) unstage(y, outputs, (end - begin) * width, block);
  else move_padded(own_planes, block, [&](unsigned i, unsigned j) { store(y + i, load<PER_VECTOR<X>>(tile + j)); });
}
