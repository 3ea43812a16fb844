// Lets one header of arithmetic compile for both the CPU and CUDA.
#pragma once

#ifdef __CUDACC__
#define ME_INLINE __host__ __device__ __forceinline__
#else
#define ME_INLINE inline __attribute__((always_inline))
#endif
