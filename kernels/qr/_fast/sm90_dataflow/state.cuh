// What a block of wide.cu keeps in shared memory. Registers are scarce, so what the steps rarely need is here too.
#pragma once

#include "columns.cuh"
#include "exchange.cuh"
#include "gram.cuh"
#include "last_corner.cuh"
#include "next.cuh"
#include "rounded.cuh"

struct OfWarpgroup {
  unsigned long long arrived[2];  // for each room
  OperandScales scales;
  float unscale[WIDE];  // of the strip's columns
  float *h, *tau;       // the team's strip of H, and the matrix's taus
  unsigned* pieces;     // the warpgroup's, of this matrix
  Votes rounding;
  bool is_deep[4];  // whether a quarter came with entries below the band under its corner
  bool saw_deep;    // the same for the panels on the left
};

struct Shared {
  Room rooms[BLOCK_GROUPS][2];
  OfWarpgroup groups[BLOCK_GROUPS];
  Exchange exchange;
  Corner corner;
  ColumnSums column_sums;
  NextTask next;
  int first_ticket;

  // One thread calls this, before a barrier of the team.
  __device__ __forceinline__ void start() {
    for (int i = 0; i < 2 * BLOCK_GROUPS; ++i) klab::mbarrier_init(groups[i / 2].arrived + i % 2, 1);
    exchange.start(), column_sums.start(), next.start();
    klab::fence_async_proxy();
  }

  __device__ __forceinline__ OfWarpgroup& own() { return groups[group_index()]; }
  __device__ __forceinline__ Room& room(int index) { return rooms[group_index()][index]; }
};

// The phases of the mbarriers, which run on from strip to strip.
struct Phases {
  int exchanges = 0;
  unsigned bits = 0;  // one for each room, and above them a count of strips

  __device__ __forceinline__ int next_of_room(int room) {
    const int parity = bits >> room;
    bits ^= 1 << room;
    return parity;
  }
  __device__ __forceinline__ int of_strip() const { return bits >> 2; }
  __device__ __forceinline__ void end_strip() { bits += 4; }
};
