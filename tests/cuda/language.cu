#include <cuda_bf16.h>
#include <cuda_fp16.h>

constexpr unsigned everyone = 0xffffffff;

extern "C" __global__ void indices(int* out) {
  int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  int i = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[i] = i + __shfl_sync(__activemask(), 0, thread % 32);
}

extern "C" __global__ void warp_operations(long long* out) {
  int lane = threadIdx.x % 32, equal;
  long long* to = out + 14 * threadIdx.x;
  *to++ = __shfl_sync(everyone, lane, 11, 8);
  *to++ = __shfl_up_sync(everyone, float(lane), 3, 16);
  *to++ = __shfl_down_sync(everyone, double(lane), 3, 16);
  *to++ = __shfl_xor_sync(everyone, (long long)lane << 32, 5) >> 32;
  *to++ = __shfl_xor_sync(everyone, lane, 8, 8);
  *to++ = __ballot_sync(everyone, lane % 2);
  *to++ = 2 * __any_sync(everyone, lane == 7) + __all_sync(everyone, lane != 7);
  *to++ = __match_any_sync(everyone, lane / 8);
  *to++ = __match_all_sync(everyone, 4, &equal) == everyone && equal;
  *to++ = __reduce_add_sync(everyone, lane) + __reduce_min_sync(everyone, lane - 6);
  *to++ = lane < 8 ? __shfl_sync(0xff, lane, 1) : __reduce_max_sync(~0xffu, unsigned(lane));
  *to++ = __syncthreads_count(lane < 3);
  *to++ = __syncthreads_or(threadIdx.x == 40) != 0;
  *to++ = __syncthreads_and(threadIdx.x != 40) != 0;
}

template <class Value, int Count> struct Box { Value items[Count]; };
extern __shared__ __align__(16) unsigned char bytes[];
__shared__ int at_file_scope;

template <int Count> __device__ int reversed(int value) {
  static __shared__ Box<int, Count> box;
  box.items[threadIdx.x] = value;
  __syncthreads();
  return [] { return box.items[Count - 1 - threadIdx.x]; }();
}

#define DECLARE(name) __shared__ __align__(16) float name[2][32]

extern "C" __global__ void __launch_bounds__(
    64) declarations(int* out) {
  DECLARE(tile);
  __shared__ union { int whole; short halves[2]; } first, second[2];
  extern __shared__ int words[];
  int t = threadIdx.x;
  if (t >= 32) return;
  static_assert(sizeof tile == 256);
  tile[1][t] = t, words[t] = 2 * t;
  if (t == 0) first.whole = 100, second[1].whole = 200, at_file_scope = 300;
  __syncthreads();
  out[t] = tile[1][31 - t] + bytes[4 * t] + first.halves[0] + second[1].whole + at_file_scope + reversed<32>(t);
}

extern "C" __global__ void atomics(int* ints, float* floats) {
  __shared__ int count;
  int t = threadIdx.x;
  if (t == 0) count = 0;
  __syncthreads();
  atomicAdd(&count, 1), atomicMax(ints + 1, t), atomicMin(ints + 2, -t), atomicOr(ints + 3, 1 << t % 8);
  atomicAdd(floats, 0.5f);
  if (t % 32 == 0) {
    while (atomicCAS(ints + 4, 0, 1)) {}
    __threadfence();
    int seen = __ldcg(ints + 5);
    __nanosleep(10);
    __stcg(ints + 5, seen + 1);
    __threadfence();
    atomicExch(ints + 4, 0);
  }
  __syncthreads();
  if (t == 0) atomicAdd(ints, count);
}

extern "C" __global__ void narrow_floats(const float* x, __half* halves, __nv_bfloat16* brains) {
  int t = threadIdx.x;
  __half2 h = __floats2half2_rn(x[t], 3.0f);
  reinterpret_cast<__half2*>(halves)[t] = __hmul2(h, __half2half2(__float2half(x[t])));
  __nv_bfloat162 b = __float22bfloat162_rn(make_float2(x[t], 3.0f));
  brains[2 * t] = b.x * b.x;
  brains[2 * t + 1] = __float2bfloat16(__bfloat162float(b.y) * __low2float(b));
}

extern "C" __global__ void intrinsics(double* out, float x, unsigned bits) {
  float sine, cosine;
  sincosf(x, &sine, &cosine);
  double all[] = {rsqrtf(x), __fdividef(1, x), __expf(x), sine, cosine, fmaxf(x, nanf("")), copysignf(x, -1),
                  double(__byte_perm(bits, 0, 0x4401)), double(__clz(bits)), double(__brev(bits)), double(__popc(bits)),
                  double(__float2int_rn(x * 1e10f)), double(min(bits, 7)), double(__float_as_uint(x)),
                  __fadd_rn(__fmul_rn(x + 0x1p-11f, x + 0x1p-11f), -16), double(clock64() != 0)};
  for (double value : all) *out++ = value;
}

// Every thread raises the same flag, and one warp waits for another on a volatile.
extern "C" __global__ void handoff(int* out) {
  __shared__ int raised, message;
  __shared__ volatile int ready;
  if (threadIdx.x == 0) raised = 0, ready = 0;
  __syncthreads();
  raised = 1;
  if (threadIdx.x == 0) {
    message = 42;
    __threadfence_block();
    ready = 1;
  }
  if (threadIdx.x == 32) {
    while (!ready) {}
    __threadfence_block();
    out[0] = message;
  }
  __syncthreads();
  if (threadIdx.x == 5) out[1] = raised;
}
