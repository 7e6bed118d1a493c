// The least kernel that shows a compiler and a launch at work: one block, a thread an element.
#ifdef WITH_HEADERS
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

extern "C" __global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
