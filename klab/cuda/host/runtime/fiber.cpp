// Switching stacks, with no system call: only the registers that a call must preserve are saved.
#include <sys/mman.h>
#include <unistd.h>

#include "state.h"

#if defined(__x86_64__)
asm(R"(
  .pushsection .text
  .globl klab_switch
  .hidden klab_switch
  .p2align 4
klab_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
// One word above the return address, so that the entry sees the alignment that a call leaves.
constexpr int frame_words = 8, return_word = 6;
#elif defined(__aarch64__)
asm(R"(
  .pushsection .text
  .globl klab_switch
  .hidden klab_switch
  .p2align 4
klab_switch:
  sub sp, sp, #160
  stp x19, x20, [sp, #0];  stp x21, x22, [sp, #16]; stp x23, x24, [sp, #32]
  stp x25, x26, [sp, #48]; stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96];   stp d10, d11, [sp, #112]
  stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #0];  ldp x21, x22, [sp, #16]; ldp x23, x24, [sp, #32]
  ldp x25, x26, [sp, #48]; ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96];   ldp d10, d11, [sp, #112]
  ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
  .popsection
)");
constexpr int frame_words = 20, return_word = 11;
#endif

namespace klab::host {

// Each guard page splits a mapping, and Linux allows a process about 65,000 mappings.
constexpr size_t guarded_stacks = 4096;

void* fresh_stack(char* top, void (*entry)()) {
  void** frame = reinterpret_cast<void**>(top) - frame_words;
  memset(frame, 0, frame_words * sizeof(void*));
  frame[return_word] = reinterpret_cast<void*>(entry);
  return frame;
}

// Zeroed memory that costs nothing until it is touched.
char* map_lazily(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) fail("memory", nullptr, "cannot map %zu MiB of address space", bytes >> 20);
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  return static_cast<char*>(memory);
}

void free_stacks(Stacks& stacks) {
  if (stacks.memory) munmap(stacks.memory, stacks.count * stack_bytes);
  stacks = {};
}

// Stacks outlive the launch, since touching fresh pages would cost more than a small kernel does.
void reserve_stacks(Stacks& stacks, size_t count) {
  if (stacks.count >= count) return;
  free_stacks(stacks);
  stacks = {map_lazily(count * stack_bytes), count};
  for (size_t i = 0; i < count && i < guarded_stacks; ++i)
    mprotect(stacks.memory + i * stack_bytes, getpagesize(), PROT_NONE);
}

}  // namespace klab::host
