// The CPU kernels for processors with AVX2, FMA and F16C.
#include "warp/cpu_host.h"

#ifdef MEDENGINE_AVX2
#include <immintrin.h>

#pragma GCC push_options
#pragma GCC target("avx2,fma,f16c")
#define ME_INSTRUCTIONS avx2
#define ME_VECTOR_BYTES 32
#include "warp/cpu_backward.h"
#include "warp/cpu_resample.h"
#pragma GCC pop_options

medengine::Kernels medengine::avx2_kernels() { return {forward, backward, shrink, resample}; }
#endif
