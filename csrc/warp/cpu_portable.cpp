// The CPU kernels for any processor.
#include "warp/cpu_host.h"

#define ME_INSTRUCTIONS portable
#define ME_VECTOR_BYTES 16
#include "warp/cpu_backward.h"
#include "warp/cpu_resample.h"

medengine::Kernels medengine::portable_kernels() { return {forward, backward, shrink, resample}; }
