// The twin of wgmma; include/klab/wgmma.cuh describes the layouts. Each warp multiplies its own 16 rows.
//
// A product is computed when it is issued, but its sums hold NaN until its wait. The wait reads the shared operands
// again, as the hardware may, so overwriting them early is a fault.
#include "../include/narrow_bits.h"
#include "state.h"

namespace klab::host {

constexpr int subtract = 1, transposed_a = 2, transposed_b = 4, max_columns = 256;

struct Operand { Bits descriptor; int first, count; bool transposed; };  // rows of a, or columns of b

struct Issue {
  Operands kind;
  int options;
  float* d;
  int count;
  const unsigned* registers;  // of a, or none
  Bits a, b;
  bool accumulate;
};

struct Product {
  Product* next;
  const void* site;
  unsigned group;
  Operand a, b;
  Bits digest;  // of the shared operands
  float* d[32];
  float sums[16][max_columns];
};

// A descriptor has two spare bits above its address, and with them it reaches the whole arena.
unsigned operand_address(const void* shared) {
  require_own_shared(shared, 16, CALL_SITE, "a descriptor");
  return static_cast<const char*>(shared) - arena;
}

// The 16 bytes that hold `piece` of the depth of a row; or, transposed, element `piece` of eight rows.
static const char* locate_piece(const Operand& operand, unsigned row, unsigned piece) {
  Bits bits = operand.descriptor;
  unsigned leading = (bits >> 16 & 0x3fff) << 4, stride = (bits >> 32 & 0x3fff) << 4, mode = bits >> 62;
  unsigned span = mode ? 256 >> mode : 16, address = (bits & 0xffff) << 4;
  if (operand.transposed)
    address += 2 * row % span + 2 * row / span * (mode ? leading : stride) + piece % 8 * span +
               piece / 8 * (mode ? stride : leading);
  else
    address += row % 8 * span + row / 8 * stride + piece * (mode ? 16 : leading);
  return arena + (address ^ (address >> 7 & (span / 16 - 1)) << 4) % arena_bytes;
}

using Depth = unsigned[8];

// Copies each row's 32 bytes of depth, and returns a digest of them all.
static Bits read_operand(Fiber& reader, const Operand& operand, Depth* rows, const void* site) {
  Bits digest = 0;
  for (int row = 0; row < operand.count; row += operand.transposed ? 8 : 1) {
    for (int piece = 0; piece < (operand.transposed ? 16 : 2); ++piece) {
      const char* bytes = locate_piece(operand, operand.first + row, piece);
      if (request.checked) check(reader, bytes, 16, Access::read, site);
      if (!operand.transposed) memcpy(rows[row] + 4 * piece, bytes, 16);
      else for (int i = 0; i < 8; ++i) memcpy(reinterpret_cast<char*>(rows[row + i]) + 2 * piece, bytes + 2 * i, 2);
      for (int half = 0; half < 2; ++half)
        digest = (digest ^ digest >> 29 ^ reinterpret_cast<const Bits*>(bytes)[half]) * 0x9e3779b97f4a7c15u;
    }
  }
  return digest;
}

static Bits read_operands(Warp& warp, const Product& product, Depth* a, Depth* b) {
  Fiber& reader = warp.fibers[0];
  return 3 * read_operand(reader, product.a, a, product.site) + read_operand(reader, product.b, b, product.site);
}

template <Operands kind> static void multiply(Product& product, const Depth* a, const Depth* b, double sign) {
  constexpr int packed = kind == Operands::tf32 ? 1 : 2, depth = 8 * packed;
  for (int first = 0; first < product.b.count; first += 8) {
    double columns[depth][8];
    for (int k = 0; k < depth; ++k)
      for (int n = 0; n < 8; ++n) columns[k][n] = sign * widen<kind>(b[first + n][k / packed], k % packed);
    for (int row = 0; row < 16; ++row) {
      double sums[8];
      for (int n = 0; n < 8; ++n) sums[n] = product.sums[row][first + n];
      for (int k = 0; k < depth; ++k) {
        double factor = widen<kind>(a[row][k / packed], k % packed);
        for (int n = 0; n < 8; ++n) sums[n] += factor * columns[k][n];
      }
      for (int n = 0; n < 8; ++n) product.sums[row][first + n] = truncate(sums[n]);
    }
  }
}

static float& sum_of(Product& product, int lane, int i) {
  return product.sums[lane / 4 + 8 * (i / 2 % 2)][8 * (i / 4) + 2 * (lane % 4) + i % 2];
}

static Product* last_with_sums(Product* first, const Product& like) {
  Product* found = nullptr;
  for (Product* other = first; other; other = other->next)
    if (other != &like && other->d[0] == like.d[0] && other->b.count == like.b.count) found = other;
  return found;
}

static bool combine_product(Warp& warp, unsigned lanes) {
  require_whole_warp(warp, lanes, "wgmma");
  auto issued = [&](int lane) -> Issue& { return *reinterpret_cast<Issue*>(warp.values[lane]); };
  const Issue& issue = issued(0);
  const void* site = warp.fibers[0].site;
  if ((warp.id | 3) >= warp.block->warp_count) fail("trap", site, "runs wgmma outside a whole warpgroup");

  Product** end = &warp.products;
  while (*end) end = &(*end)->next;
  if (!(*end = static_cast<Product*>(malloc(sizeof(Product))))) fail("memory", nullptr, "cannot hold a product");
  Product& product = **end;
  product.next = nullptr, product.site = site, product.group = warp.committed_products;
  product.a = {issue.a, int(warp.id % 4 * 16), issue.registers ? 0 : 16, bool(issue.options & transposed_a)};
  product.b = {issue.b, 0, 2 * issue.count, bool(issue.options & transposed_b)};
  product.d[0] = issue.d;

  Depth a[16], b[max_columns];
  Product* earlier = last_with_sums(warp.products, product);
  for (int lane = 0; lane < 32; ++lane) {
    const Issue& own = issued(lane);
    if (own.a != issue.a || own.b != issue.b || own.accumulate != issue.accumulate)
      fail("trap", site, "gives wgmma descriptors or flags that differ between lanes");
    for (int i = 0; own.registers && i < 4; ++i) a[lane / 4 + 8 * (i % 2)][lane % 4 + 4 * (i / 2)] = own.registers[i];
    for (int i = 0; i < issue.count; ++i)
      sum_of(product, lane, i) = !issue.accumulate ? 0 : earlier ? sum_of(*earlier, lane, i) : own.d[i];
    memset(product.d[lane] = own.d, 0xff, issue.count * sizeof(float));
  }
  product.digest = read_operands(warp, product, a, b);
  (issue.kind == Operands::f16    ? multiply<Operands::f16>
   : issue.kind == Operands::bf16 ? multiply<Operands::bf16>
                                  : multiply<Operands::tf32>)(product, a, b, issue.options & subtract ? -1 : 1);
  return true;
}

void start_product(Operands kind, int options, float* d, int count, const unsigned* registers, Bits a, Bits b,
                   bool accumulate) {
  Issue issue = {kind, options, d, count, registers, a, b, accumulate};
  exchange(all_lanes, Bits(&issue), 0, combine_product, CALL_SITE);
}

static bool combine_commit(Warp& warp, unsigned lanes) {
  require_whole_warp(warp, lanes, "wgmma_commit");
  ++warp.committed_products;
  return true;
}

void commit_products() { join(all_lanes, combine_commit, CALL_SITE); }

static void drop_oldest_product(Warp& warp) {
  Product* oldest = warp.products;
  warp.products = oldest->next;
  free(oldest);
}

static bool combine_wait(Warp& warp, unsigned lanes) {
  require_whole_warp(warp, lanes, "wgmma_wait");
  while (warp.products && warp.committed_products - warp.products->group > warp.operands[0]) {
    Product& product = *warp.products;
    Depth a[16], b[max_columns];
    if (read_operands(warp, product, a, b) != product.digest)
      fail("race", product.site, "multiplies shared memory that changes before its wgmma_wait");
    if (!last_with_sums(product.next, product))
      for (int lane = 0; lane < 32; ++lane)
        for (int i = 0; i < product.b.count / 2; ++i) product.d[lane][i] = sum_of(product, lane, i);
    drop_oldest_product(warp);
  }
  if (request.checked) order_lanes(warp, lanes);  // every operand is read before any lane goes on
  return true;
}

void await_products(int pending_groups) { exchange(all_lanes, 0, pending_groups, combine_wait, CALL_SITE); }

void drop_products(Warp& warp) {
  while (warp.products) drop_oldest_product(warp);
}

}  // namespace klab::host
