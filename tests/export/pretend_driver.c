// Stands in for libcuda.so.1, and remembers each thread's last launch of a kernel with five parameters.
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

int launch_status, shared_limit;
// The function's device, the current one, grid, block, shared bytes, stream, cooperative, then the arguments.
static _Thread_local uint64_t last[16];
static _Thread_local void* context;
static _Thread_local intptr_t device, meets;
static atomic_int arrived;

uint64_t* last_launch(void) { return last; }
void set_device(int index) { device = index; }
void meet_at_next_launch(void) { meets = 1; }

static void meet_other_thread(void) {
  const int both = (arrived++ | 1) + 1;
  for (int waits = 0; arrived < both && waits < 20000; ++waits) usleep(1000);
  meets = 0;
}

int cuCtxGetCurrent(void** out) { *out = context; return 0; }
int cuCtxSetCurrent(void* given) { context = given; return 0; }
int cuDeviceGet(int* out, int index) { *out = index; return 0; }
int cuDevicePrimaryCtxRetain(void** out, int index) { *out = (void*)1; return 0; }
int cuModuleLoadData(void** out, const void* image) { *out = (void*)2; return !context || memcmp(image, "\177ELF", 4); }
int cuModuleGetFunction(intptr_t* out, void* module, const char* name) { *out = (1L << 40) + device; return 0; }
int cuFuncGetAttribute(int* out, int attribute, void* function) { *out = attribute == 1 ? 64 : 1024; return 0; }
int cuFuncSetAttribute(void* function, int attribute, int value) { if (attribute == 8) shared_limit = value; return 0; }

int cuLaunchKernel(intptr_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void* stream, void** arguments, void** extra) {
  if (meets) meet_other_thread();
  const uint64_t head[] = {function - (1L << 40), device, gx, gy, gz, bx, by, bz, shared, (uint64_t)stream, 0};
  memcpy(last, head, sizeof head);
  for (int i = 0; i < 5; ++i) memcpy(&last[11 + i], arguments[i], 8);
  return !context || extra || launch_status;
}

struct Attribute { int id, padding, value; };
struct Config { unsigned grid[3], block[3], shared; void* stream; struct Attribute* attributes; unsigned count; };

int cuLaunchKernelEx(const struct Config* c, intptr_t function, void** arguments, void** extra) {
  const int status = cuLaunchKernel(function, c->grid[0], c->grid[1], c->grid[2], c->block[0], c->block[1],
                                    c->block[2], c->shared, c->stream, arguments, extra);
  last[10] = c->count == 1 && c->attributes->id == 2 && c->attributes->value;
  return status;
}

int cuGetProcAddress_v2(const char* name, void** out, int version, uint64_t flags, int* found) {
#define OFFER(function) if (!strcmp(name, #function)) *out = (void*)function;
  *out = 0;
  OFFER(cuCtxGetCurrent) OFFER(cuCtxSetCurrent) OFFER(cuDeviceGet) OFFER(cuDevicePrimaryCtxRetain)
  OFFER(cuModuleLoadData) OFFER(cuModuleGetFunction) OFFER(cuFuncGetAttribute) OFFER(cuFuncSetAttribute)
  return 0;
}
