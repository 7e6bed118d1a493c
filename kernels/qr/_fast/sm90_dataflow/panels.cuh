// A warpgroup's piece of a panel, and how it travels to the same warpgroup of the teams on the right.
#pragma once

#include <klab/bulk_store.cuh>
#include <klab/pipeline.cuh>
#include <klab/wgmma.cuh>

#include "transfers.cuh"

// An fp16 operand is 8 × 8 matrices of 32 words, a column to every four: [hi, lo][column octet][band][row octet].
constexpr int MATRIX_WORDS = 32, OCTET_WORDS = 4 * MATRIX_WORDS;  // the second is of one band's column octet
constexpr int BAND_WORDS = 8 * OCTET_WORDS, BAND_BYTES = 4 * BAND_WORDS;

// Operands have their columns in the order in which the tensor cores see the strip's: of each 16, the even ones first.
__device__ constexpr int column_at(int position) { return (position & 16) + 2 * (position & 7) + (position >> 3 & 1); }

// V is times REFLECTOR_SCALE. T's rows are in that order too.
struct __align__(128) Piece {
  unsigned t[BAND_WORDS];
  unsigned v[BANDS * BAND_WORDS];
};

// Writes the lane's two columns of one of an operand's `bands`, each times its factor.
__device__ __forceinline__ void write_operand(unsigned* operand, int bands, int band, const Band& values,
                                              float2 factor) {
  const int octet = bands * OCTET_WORDS;
  unsigned* words = operand + 2 * octet * (warp_index() & 1) + lane_index() + band * OCTET_WORDS;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    unsigned* word = words + octet * (i & 1) + MATRIX_WORDS * (i >> 1);
    const float scale = i & 1 ? factor.y : factor.x;
    split(values[2 * i] * scale, values[2 * i + 1] * scale, word[0], word[4 * octet]);
  }
}

// A warpgroup's pieces follow one another. Each has T, and its bands from k down. This counts the bands' worth of those
// before panel k, for the warpgroup that has band `lowest`.
__device__ __forceinline__ unsigned bands_before(int k, int lowest) {
  const auto slots_of_last = [](unsigned panels) {
    const unsigned rounds = panels / GROUPS;
    return (rounds + 1) * (GROUPS * rounds + 2 * (panels % GROUPS)) / 2;
  };
  return k + slots_of_last(max(lowest + 1, 0)) - slots_of_last(max(lowest + 1 - k, 0));
}

__device__ __forceinline__ int piece_bytes(const WideStrip& strip, int k) {
  return (1 + strip.slots_from(k)) * BAND_BYTES;
}

// Two warps bring the first piece as far as L2.
__device__ __forceinline__ void prefetch_first(const unsigned* pieces, const WideStrip& strip) {
#pragma unroll 1
  for (int line = threadIdx.x & 63; line < piece_bytes(strip, 0) / 128; line += 64)
    klab::prefetch_l2(pieces + 32 * line);
}

// A warpgroup has two. Panel k passes through room k & 1.
union Room {
  Piece piece;
  Staging staging;
};

// One warp of each warpgroup fetches pieces, and one of each half sends that half's.
__device__ __forceinline__ bool is_courier() { return own_quarter() == 3; }
__device__ __forceinline__ bool is_sender(int half) { return own_quarter() == 2 * half; }

// Those warps call these functions.
struct Courier {
  Room* rooms;
  unsigned long long* arrived;  // for each room
  unsigned* next_piece;  // to fetch
  int* published;
  int news = 0;  // twice the number of the matrix's panels that have this warpgroup's piece, plus one if any is deep
  int fetched = 0;

  __device__ __forceinline__ int known() const { return news >> 1; }
  __device__ __forceinline__ bool saw_deep() const { return news & 1; }

  __device__ __forceinline__ void look() {
    news = uniform(lane_index() == 0 ? klab::load_acquire(published) : 0);
    klab::fence_bulk_global();
  }

  // A strip that `rounds` needs no lo of V.
  __device__ __forceinline__ void fetch_next(const WideStrip& strip, bool rounds) {
    const int k = fetched++, bytes = piece_bytes(strip, k), needed = rounds ? (bytes + BAND_BYTES) / 2 : bytes;
    if (lane_index() == 0) klab::bulk_copy(&rooms[k & 1], next_piece, needed, &arrived[k & 1]);
    next_piece += unsigned(bytes) / 4;
  }

  __device__ __forceinline__ void send(unsigned* pieces, const WideStrip& strip, int k) const {
    unsigned* place = pieces + bands_before(k, strip.lowest) * BAND_WORDS;
    if (lane_index() == 0) klab::bulk_store(place, &rooms[k & 1], piece_bytes(strip, k));
  }

  // Waits for the end of `send`. Any warp may then announce it, after a barrier.
  __device__ __forceinline__ void finish_sending() const {
    klab::bulk_store_wait();
    klab::fence_bulk_global();
  }

  __device__ __forceinline__ void announce(int k, bool is_deep) const {
    finish_sending();
    if (lane_index() == 0) klab::store_release(published, 2 * (k + 1) + is_deep);
  }
};
