// The twins of copies that arrive at an mbarrier. They finish at once; checked mode finds a reader that did not wait.
#include "state.h"

namespace klab::host {

void arrive_after_copies(Bits* barrier) {
  finish_copies(~0u);
  arrive_at(barrier, CALL_SITE);
}

void copy_in_bulk(void* shared, const void* global, int bytes, Bits* barrier) {
  const void* site = current->site = CALL_SITE;
  require_own_shared(shared, 16, site, "a bulk copy");
  if (uintptr_t(global) % 16 || bytes % 16)
    fail("misaligned", site, "gives a bulk copy a global address or a size that is not a multiple of 16 bytes");
  if (request.checked) {
    check(*current, global, bytes, Access::read, site);
    check(*current, shared, bytes, Access::write, site);
  }
  memcpy(shared, global, bytes);
  arrive_at(barrier, site);
}

}  // namespace klab::host
