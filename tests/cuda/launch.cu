#include <cuda_bf16.h>

using Count = long long;

extern "C" __global__ void axpy(const T* __restrict__ x, T* y, float scale, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = T(scale * float(x[i]) + float(y[i]));
}

extern "C" __global__ void echo(double* out, bool flag, signed char tiny, unsigned short small, int whole,
                                Count large, float single, double precise, const void* any) {
  out[0] = flag, out[1] = tiny, out[2] = small, out[3] = whole, out[4] = large;
  out[5] = single, out[6] = precise, out[7] = any != nullptr;
}

extern "C" __global__ void last_shared(float* out, int count) {
  extern __shared__ float values[];
  for (int i = threadIdx.x; i < count; i += blockDim.x) values[i] = i;
  __syncthreads();
  if (threadIdx.x == 0) *out = values[count - 1];
}
