// Factors a panel of up to 32 columns in shared memory, a block a matrix, and forms its compact-WY factors.
//
// Lane j works on column j, and the warps deal the rows among themselves, so every access to the panel is a whole
// row. Each column takes one pass for its products with all columns, which give the reflector, the update and
// VᵀV together, and a second pass for the update.
//
// Shared memory: rows × 32 floats for the panel, which limits its height, and 7 KB more.
#include "_householder.cuh"

constexpr int WIDTH = 32, WARPS = 16;

// Combines each lane's `own` value over the warps.
template <class Combine> __device__ float over_warps(float (&partial)[WARPS][WIDTH], float own, Combine combine) {
  partial[threadIdx.y][threadIdx.x] = own;
  __syncthreads();
  float total = partial[0][threadIdx.x];
  for (int warp = 1; warp < WARPS; ++warp) total = combine(total, partial[warp][threadIdx.x]);
  __syncthreads();
  return total;
}

// `h` is the panel within H. `v` (rows × width, with its ones and zeros) and `t` (width × width) are contiguous.
extern "C" __global__ void __launch_bounds__(WIDTH * WARPS)
    qr_shared_panel(float* h, long long h_stride, int row_stride, float* tau, int tau_stride, float* v, float* t,
                    int rows, int width) {
  extern __shared__ float panel[];
  __shared__ float partial[WARPS][WIDTH], gram[WIDTH][WIDTH + 1];
  const int column = threadIdx.x, warp = threadIdx.y;
  const long long matrix = blockIdx.x;
  h += matrix * h_stride + column;

  // Load and scale.
  float largest = 0.0f;
  for (int row = warp; row < rows; row += WARPS) {
    const float entry = panel[row * WIDTH + column] = column < width ? h[(long long)row * row_stride] : 0.0f;
    largest = fmaxf(largest, fabsf(entry));
  }
  largest = over_warps(partial, largest, [](float a, float b) { return fmaxf(a, b); });
  for (int row = warp; row < rows; row += WARPS) panel[row * WIDTH + column] *= column_scale(largest);

  // Factor. Column k keeps its raw tail until the end.
  Reflector kept = {};
  for (int k = 0; k < width; ++k) {
    __syncthreads();
    const int first = warp + (k + WARPS - warp) / WARPS * WARPS;  // this warp's first row below the diagonal
    const float diagonal = panel[k * WIDTH + k], in_pivot_row = panel[k * WIDTH + column];
    float product = 0.0f;
    for (int row = first; row < rows; row += WARPS)
      product = fmaf(panel[row * WIDTH + k], panel[row * WIDTH + column], product);
    product = over_warps(partial, product, [](float a, float b) { return a + b; });
    const Reflector made = reflector(diagonal, __shfl_sync(0xffffffffu, product, k));
    const float along_v = fmaf(made.gain, product, in_pivot_row), step = -made.tau * along_v;
    if (column > k) {
      if (warp == k % WARPS) panel[k * WIDTH + column] = in_pivot_row + step;
      for (int row = first; row < rows; row += WARPS)
        panel[row * WIDTH + column] = fmaf(step * made.gain, panel[row * WIDTH + k], panel[row * WIDTH + column]);
    }
    if (warp == 0) gram[k][column] = kept.gain * along_v;
    if (column == k) kept = made;
  }
  __syncthreads();

  // Write H, V and tau.
  for (int row = warp; row < rows && column < width; row += WARPS) {
    const float entry = panel[row * WIDTH + column];
    h[(long long)row * row_stride] =
        row > column ? entry * kept.gain : (row == column ? kept.beta : entry) * column_unscale(largest);
    v[(matrix * rows + row) * width + column] = row > column ? entry * kept.gain : float(row == column);
  }
  if (warp > 0) return;
  if (column < width) tau[matrix * tau_stride + column] = kept.tau;

  // A lane builds one row of T, whose column j is −tau_j·T·(VᵀV)_j above the diagonal and tau_j on it.
  float t_row[WIDTH];
#pragma unroll
  for (int j = 0; j < WIDTH; ++j) {
    const float tau_j = __shfl_sync(0xffffffffu, kept.tau, j);
    if (j >= width || column >= width) continue;
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < j; ++i) sum = fmaf(t_row[i], gram[j][i], sum);
    t[(matrix * width + column) * width + j] = t_row[j] = tau_j * (column == j ? 1.0f : -sum);
  }
}
