// Lets one header of arithmetic compile for both the CPU and CUDA.
#pragma once

#ifdef __CUDACC__
#define ME_INLINE __host__ __device__ __forceinline__
#else
#define ME_INLINE inline __attribute__((always_inline))
#endif

// Before a loop of a few fixed steps, so that the arrays it indexes stay in registers.
#if defined(__CUDA_ARCH__) || defined(__clang__)
#define ME_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define ME_UNROLL
#else
#define ME_UNROLL _Pragma("GCC unroll 16")
#endif
