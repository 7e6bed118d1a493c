// Stands in for libcuda.so.1, and remembers the last launch.
#include <stdint.h>
#include <string.h>

uint64_t last_launch[32];  // function, grid, block, shared bytes, stream, cooperative, then the arguments
int argument_count, launch_status, shared_limit;
static void* context;

int cuCtxGetCurrent(void** out) { *out = context; return 0; }
int cuCtxSetCurrent(void* given) { context = given; return 0; }
int cuDeviceGet(int* out, int index) { *out = index; return 0; }
int cuDevicePrimaryCtxRetain(void** out, int device) { *out = (void*)1; return 0; }
int cuModuleLoadData(void** out, const void* image) { *out = (void*)2; return !context || memcmp(image, "\177ELF", 4); }
int cuModuleGetFunction(void** out, void* module, const char* name) { *out = (void*)3; return 0; }
int cuFuncGetAttribute(int* out, int attribute, void* function) { *out = attribute == 1 ? 64 : 1024; return 0; }
int cuFuncSetAttribute(void* function, int attribute, int value) { if (attribute == 8) shared_limit = value; return 0; }

int cuLaunchKernel(void* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void* stream, void** arguments, void** extra) {
  const uint64_t head[] = {(uint64_t)function, gx, gy, gz, bx, by, bz, shared, (uint64_t)stream, 0};
  memcpy(last_launch, head, sizeof head);
  for (int i = 0; i < argument_count; ++i) memcpy(&last_launch[10 + i], arguments[i], 8);
  return launch_status;
}

int cuLaunchCooperativeKernel(void* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                              unsigned bz, unsigned shared, void* stream, void** arguments) {
  const int status = cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, arguments, 0);
  last_launch[9] = 1;
  return status;
}

int cuGetProcAddress_v2(const char* name, void** out, int version, uint64_t flags, int* found) {
#define OFFER(function) if (!strcmp(name, #function)) *out = (void*)function;
  *out = 0;
  OFFER(cuCtxGetCurrent) OFFER(cuCtxSetCurrent) OFFER(cuDeviceGet) OFFER(cuDevicePrimaryCtxRetain)
  OFFER(cuModuleLoadData) OFFER(cuModuleGetFunction) OFFER(cuFuncGetAttribute) OFFER(cuFuncSetAttribute)
  OFFER(cuLaunchKernel) OFFER(cuLaunchCooperativeKernel)
  return 0;
}
