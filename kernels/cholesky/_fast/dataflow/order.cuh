// Which tile a ticket stands for: group by group, then column by column, row by row, and matrix by matrix.
#pragma once

#include <klab/math.cuh>

struct Place {
  long long matrix;
  int i, j;
};

struct Order {
  int tiles, batch, group, first, last;
  double per_group_inverse, group_inverse, last_group_inverse;  // of a group's tickets, its matrices, and the last's

  // Exact, and several times sooner than a division of integers.
  __device__ __forceinline__ static int quotient(int dividend, double inverse) { return (dividend + 0.5) * inverse; }

  // The tiles below the diagonal in the last columns, of which the first has so many.
  __device__ __forceinline__ static int tiles_from(int below) { return below * (below + 1) >> 1; }

  __device__ __forceinline__ Place place_of(int ticket) const {
    // Find the matrix. The first diagonal tile has a block of its own.
    const int all = tiles_from(tiles - 1 - first), per_matrix = 1 + all - tiles_from(max(tiles - 1 - last, 0));
    const int group_start = quotient(ticket, per_group_inverse) * group, group_size = min(group, batch - group_start);
    const int in_group = ticket - group_start * per_matrix;
    const int index = quotient(in_group, group_size == group ? group_inverse : last_group_inverse);

    // Find the column, from an estimate that is short by at most three, and then the row.
    const int later = all - max(index, 1);
    int below = max(int(klab::sqrt_approx(2.0f * max(later, 0))) - 1, 0);
    below += (tiles_from(below) <= later) + (tiles_from(below + 1) <= later) + (tiles_from(below + 2) <= later);
    const int j = tiles - 1 - below;
    return {group_start + in_group - index * group_size, index == 0 ? j : j + tiles_from(below) - later, j};
  }
};
