// The CUDA kernels, in one file because each run of nvcc takes seconds to start.
#include "warp/cuda_backward.h"
#include "warp/cuda_forward.h"

medengine::Kernels medengine::cuda_kernels() { return {forward, backward, shrink, resample}; }
