// The twin of cp.async. The target holds NaN from the copy until its wait, so a missing wait shows.
#include "state.h"

namespace klab::host {

void copy_async(void* shared, const void* global, int bytes, bool valid) {
  Fiber& self = *current;
  self.site = CALL_SITE;
  require_own_shared(shared, bytes, self.site, "cp.async");
  if (valid && uintptr_t(global) % bytes)
    fail("misaligned", self.site, "gives cp.async a global address that is not aligned to %d bytes", bytes);
  if (request.checked) {
    if (valid) check(self, global, bytes, Access::read, self.site);
    check(self, shared, bytes, Access::write, self.site);
  }
  if (self.copy_count == self.copy_capacity) {
    void* grown = realloc(self.copies, (2 * self.copy_capacity + 8) * sizeof(Copy));
    if (!grown) fail("memory", nullptr, "cannot hold %u unfinished copies", self.copy_count);
    self.copies = static_cast<Copy*>(grown);
    self.copy_capacity = 2 * self.copy_capacity + 8;
  }
  Copy& copy = self.copies[self.copy_count++] = {shared, bytes, self.committed_groups, self.site, {}};
  if (valid) memcpy(copy.data, global, bytes);
  memset(shared, 0xff, bytes);
  if (request.checked) forget_write(shared, bytes);
}

void commit_copies() { ++current->committed_groups; }

// Finishes the copies of the first `groups` groups.
void finish_copies(unsigned groups) {
  Fiber& self = *current;
  unsigned done = 0;
  for (; done < self.copy_count && self.copies[done].group < groups; ++done) {
    Copy& copy = self.copies[done];
    if (request.checked) check(self, copy.to, copy.bytes, Access::write, copy.site);
    memcpy(copy.to, copy.data, copy.bytes);
  }
  self.copy_count -= done;
  if (done) memmove(self.copies, self.copies + done, self.copy_count * sizeof(Copy));
}

void await_copies(int pending_groups) {
  if (current->committed_groups > unsigned(pending_groups)) finish_copies(current->committed_groups - pending_groups);
}

}  // namespace klab::host
