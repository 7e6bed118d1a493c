// A thread an element. Each multiplication waits for the last, so the time is proportional to `links`
// plus the launch. `one` is an argument so that the compiler cannot drop the chain.

constexpr int kStepsPerLink = 32;

extern "C" __global__ void chain(const float* x, float* y, int count, int links, float one) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float value = x[i];
#pragma unroll 1
  for (int link = 0; link < links; ++link) {
#pragma unroll
    for (int step = 0; step < kStepsPerLink; ++step) value *= one;
  }
  y[i] = value;
}
