// Zeros a word a thread. It costs the host half as much as torch's own fill, which the shortest calls would feel.
extern "C" __global__ void clear_counters(int* words) { words[blockIdx.x * blockDim.x + threadIdx.x] = 0; }
