// The host twin of CUDA's header.
#pragma once

#include "cuda_fp16.h"

KLAB_NARROW_FLOAT(__nv_bfloat16, __nv_bfloat162, bfloat16, klab::host::to_bf16, klab::host::from_bf16)

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
