// _tiles.cu with its products by wgmma.
// klab: arch == 90a
#define WGMMA
#include "_tiles.cu"
