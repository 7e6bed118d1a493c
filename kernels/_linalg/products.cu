// Rounds a batch of float32 matrices to fp16 or bf16 in one pass, and keeps what the rounding lost as a second part.
//
// A warp takes a row, and a lane two neighbours at a time.
#include "split.cuh"

__device__ __forceinline__ unsigned to_bf16(float x) {
  const unsigned bits = __float_as_uint(x);
  return x == x ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fffu;
}

__device__ __forceinline__ void split_bf16(float first, float second, unsigned& hi, unsigned& lo) {
  hi = to_bf16(first) | to_bf16(second) << 16;
  lo = to_bf16(first - __uint_as_float(hi << 16)) | to_bf16(second - __uint_as_float(hi & 0xffff0000u)) << 16;
}

// `hi` and `lo` are contiguous, with rows of `pairs` words. `lo` may be null.
extern "C" __global__ void split_operand(const float* __restrict__ x, long long matrix_stride, long long row_stride,
                                         long long column_stride, long long all_rows, int rows, int columns,
                                         float scale, bool bf16, void* __restrict__ hi, void* __restrict__ lo,
                                         int pairs) {
  const long long row = (long long)blockIdx.x * blockDim.y + threadIdx.y;
  if (row >= all_rows) return;
  x += row / rows * matrix_stride + row % rows * row_stride;
#pragma unroll 4
  for (int pair = threadIdx.x; pair < pairs; pair += 32) {
    const float first = 2 * pair < columns ? scale * x[2 * pair * column_stride] : 0.0f;
    const float second = 2 * pair + 1 < columns ? scale * x[(2 * pair + 1) * column_stride] : 0.0f;
    unsigned upper, lower;
    if (bf16) split_bf16(first, second, upper, lower);
    else split(first, second, upper, lower);
    static_cast<unsigned*>(hi)[row * pairs + pair] = upper;
    if (lo) static_cast<unsigned*>(lo)[row * pairs + pair] = lower;
  }
}
