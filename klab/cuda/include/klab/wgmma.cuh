// Hopper's asynchronous tensor-core products. Give the kernel `// klab: arch == 90a`.
// A warpgroup, four warps from a multiple of four, calls each wgmma_ function together:
//
//   wgmma_fence();  wgmma_f16(d, a, b);  ...  wgmma_commit();  wgmma_wait<0>();  wgmma_settle(d);
//
// A product is 64 × N over 32 bytes of depth; N is twice the length of d, and a power of two from 8 to 256. Warp w has
// rows 16 w to 16 w + 15. It holds them in a, and each 8 columns of them in four elements of d, as mma.cuh describes.
// Until the wait, d and the shared operands belong to the tensor cores.
//
// With S the swizzle's bytes, or 16 without one, a descriptor places row r of a or column r of b, unswizzled, at:
//   byte k of its depth, no swizzle    r % 8 × 16 + r / 8 × stride + k % 16 + k / 16 × leading
//   byte k of its depth, swizzled      r % 8 × S  + r / 8 × stride + k
//   element k, transposed, no swizzle  2 r % 16 + 2 r / 16 × stride + k % 8 × 16 + k / 8 × leading
//   element k, transposed, swizzled    2 r % S  + 2 r / S × leading + k % 8 × S  + k / 8 × stride
#pragma once

namespace klab {

enum class Swizzle { none, bytes128, bytes64, bytes32 };

// Options of a product, joined by |. Only 16-bit operands in shared memory can be transposed.
constexpr int wgmma_subtract = 1, wgmma_transposed_a = 2, wgmma_transposed_b = 4;

// Where a byte lies in a swizzled tile. The hardware swizzles addresses, so align the tile to 8 rows: up to 1024 bytes.
__device__ constexpr unsigned swizzled(unsigned offset, Swizzle swizzle) {
  return swizzle == Swizzle::none ? offset : offset ^ (offset >> 7 & 15 >> int(swizzle)) << 4;
}

struct Descriptor {
  unsigned low, high;

  // The same layout, a multiple of 16 bytes further on.
  __device__ __forceinline__ Descriptor operator+(int bytes) const { return {low + (bytes >> 4), high}; }
  __device__ __forceinline__ unsigned long long bits() const { return (unsigned long long)high << 32 | low; }
};

// The address and both distances, in bytes, are multiples of 16.
__device__ __forceinline__ Descriptor wgmma_descriptor(const void* shared, unsigned leading, unsigned stride,
                                                       Swizzle swizzle = Swizzle::none) {
#ifdef KLAB_HOST
  const unsigned address = host::operand_address(shared);
#else
  const unsigned address = unsigned(__cvta_generic_to_shared(shared)) & 0x3ffff;
#endif
  return {address >> 4 | leading >> 4 << 16, stride >> 4 | unsigned(swizzle) << 30};
}

#ifdef KLAB_HOST
#define KLAB_PTX(...)
#else
#define KLAB_PTX(...) asm volatile(__VA_ARGS__)
#endif

// Between a thread's ordinary writes of shared memory and the barrier after which a product or a bulk copy uses it.
__device__ __forceinline__ void fence_async_proxy() { KLAB_PTX("fence.proxy.async.shared::cta;" ::: "memory"); }

// Before the first product, and between any other use of a product's registers and that product.
__device__ __forceinline__ void wgmma_fence() { KLAB_PTX("wgmma.fence.sync.aligned;" ::: "memory"); }

// Closes a group of the products issued since the last commit.
__device__ __forceinline__ void wgmma_commit() {
#ifdef KLAB_HOST
  host::commit_products();
#endif
  KLAB_PTX("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most the newest `Pending` committed groups are unfinished. It covers the calling warp's rows only.
template <int Pending> __device__ __forceinline__ void wgmma_wait() {
#ifdef KLAB_HOST
  host::await_products(Pending);
#endif
  KLAB_PTX("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of these registers across this line: put it after a wait, or before a fence.
template <int Count> __device__ __forceinline__ void wgmma_settle(float (&d)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) KLAB_PTX("" : "+f"(d[i]) : : "memory");
}

template <int Count> __device__ __forceinline__ void wgmma_settle(unsigned (&a)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) KLAB_PTX("" : "+r"(a[i]) : : "memory");
}

// A warpgroup lowers or raises its registers a thread, to a multiple of 8 from 24 to 256. Raising waits until others
// have given enough back. The kernel needs both arguments of __launch_bounds__.
template <int Registers> __device__ __forceinline__ void lower_registers() {
  KLAB_PTX("setmaxnreg.dec.sync.aligned.u32 %0;" : : "n"(Registers));
}

template <int Registers> __device__ __forceinline__ void raise_registers() {
  KLAB_PTX("setmaxnreg.inc.sync.aligned.u32 %0;" : : "n"(Registers));
}

// The names of the first so many operands of an asm statement, and the sums that they stand for.
#define KLAB_TEN(t) ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define KLAB_NAMES_4 "%0,%1,%2,%3"
#define KLAB_NAMES_8 KLAB_NAMES_4 ",%4,%5,%6,%7"
#define KLAB_NAMES_16 KLAB_NAMES_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define KLAB_NAMES_32 KLAB_NAMES_16 ",%16,%17,%18,%19" KLAB_TEN(2) ",%30,%31"
#define KLAB_NAMES_64 KLAB_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39" KLAB_TEN(4) KLAB_TEN(5) ",%60,%61,%62,%63"
#define KLAB_NAMES_128                                                                                   \
  KLAB_NAMES_64 ",%64,%65,%66,%67,%68,%69" KLAB_TEN(7) KLAB_TEN(8) KLAB_TEN(9) KLAB_TEN(10) KLAB_TEN(11) \
                ",%120,%121,%122,%123,%124,%125,%126,%127"
#define KLAB_SUMS_4(at) "+f"(d[at]), "+f"(d[at + 1]), "+f"(d[at + 2]), "+f"(d[at + 3])
#define KLAB_SUMS_8(at) KLAB_SUMS_4(at), KLAB_SUMS_4(at + 4)
#define KLAB_SUMS_16(at) KLAB_SUMS_8(at), KLAB_SUMS_8(at + 8)
#define KLAB_SUMS_32(at) KLAB_SUMS_16(at), KLAB_SUMS_16(at + 16)
#define KLAB_SUMS_64(at) KLAB_SUMS_32(at), KLAB_SUMS_32(at + 32)
#define KLAB_SUMS_128(at) KLAB_SUMS_64(at), KLAB_SUMS_64(at + 64)

#ifdef KLAB_HOST
#define KLAB_ISSUE(type, count, registers, descriptor, ...) \
  host::start_product(host::Operands::type, Options, d, count, registers, descriptor, b.bits(), accumulate)
#else
#define KLAB_ISSUE(type, count, registers, descriptor, shape, flag, operands, ...)                            \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, " flag ", 0; wgmma.mma_async.sync.aligned." shape ".f32." #type \
               "." #type " {" KLAB_NAMES_##count "}, " operands "; }"                                         \
               : KLAB_SUMS_##count(0)                                                                         \
               : "r"(int(accumulate)), "l"(b.bits()), "n"(Options & wgmma_subtract ? -1 : 1),                 \
                 "n"(Options & wgmma_transposed_b ? 1 : 0), __VA_ARGS__                                       \
               : "memory")
#endif

// The pair of functions for one type and width. F, B, S, T and A0 to A3 number the operands that follow the sums.
#define KLAB_PRODUCTS(type, shape, count, allowed, b_order, both_orders, F, B, S, A0, A1, A2, A3)                   \
  template <int Options = 0>                                                                                        \
  __device__ __forceinline__ void wgmma_##type(float (&d)[count], const unsigned (&a)[4], Descriptor b,             \
                                               bool accumulate = true) {                                            \
    static_assert(!(Options & ~((allowed) & ~wgmma_transposed_a)), "this operand cannot be transposed");            \
    KLAB_ISSUE(type, count, a, 0, shape, "%" #F,                                                                    \
               "{%" #A0 ",%" #A1 ",%" #A2 ",%" #A3 "}, %" #B ", p, %" #S ", 1" b_order, "r"(a[0]), "r"(a[1]),       \
               "r"(a[2]), "r"(a[3]));                                                                               \
  }                                                                                                                 \
  template <int Options = 0>                                                                                        \
  __device__ __forceinline__ void wgmma_##type(float (&d)[count], Descriptor a, Descriptor b,                       \
                                               bool accumulate = true) {                                            \
    static_assert(!(Options & ~(allowed)), "this operand cannot be transposed");                                    \
    KLAB_ISSUE(type, count, nullptr, a.bits(), shape, "%" #F, "%" #A0 ", %" #B ", p, %" #S ", 1" both_orders,       \
               "l"(a.bits()), "n"(Options & wgmma_transposed_a ? 1 : 0));                                           \
  }
#define KLAB_WIDTH(n, count, F, B, S, T, A0, A1, A2, A3)                                                  \
  KLAB_PRODUCTS(f16, "m64n" #n "k16", count, 7, ", %" #T, ", %" #A1 ", %" #T, F, B, S, A0, A1, A2, A3)  \
  KLAB_PRODUCTS(bf16, "m64n" #n "k16", count, 7, ", %" #T, ", %" #A1 ", %" #T, F, B, S, A0, A1, A2, A3) \
  KLAB_PRODUCTS(tf32, "m64n" #n "k8", count, wgmma_subtract, "", "", F, B, S, A0, A1, A2, A3)

// wgmma_f16, wgmma_bf16 and wgmma_tf32<Options>(d, a, b, accumulate): d += a b, or without `accumulate` d = a b.
// a is four registers or a descriptor. TF32 ignores the low 13 bits of each operand.
KLAB_WIDTH(8, 4, 4, 5, 6, 7, 8, 9, 10, 11)
KLAB_WIDTH(16, 8, 8, 9, 10, 11, 12, 13, 14, 15)
KLAB_WIDTH(32, 16, 16, 17, 18, 19, 20, 21, 22, 23)
KLAB_WIDTH(64, 32, 32, 33, 34, 35, 36, 37, 38, 39)
KLAB_WIDTH(128, 64, 64, 65, 66, 67, 68, 69, 70, 71)
KLAB_WIDTH(256, 128, 128, 129, 130, 131, 132, 133, 134, 135)

}  // namespace klab
