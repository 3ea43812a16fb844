// As much of CUDA as csrc/warp uses, on the CPU, one thread after another. It exercises the kernels' indexing
// and arithmetic. It says nothing about races, streams, the driver or speed.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <vector>

// Far below the real limit, so that small tensors take several launches.
#define ME_MOST_BLOCKS 2

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads)

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
inline dim3 threadIdx, blockIdx;

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration argument"; }
inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaSetDevice(int) { return cudaSuccess; }
inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t count, cudaStream_t) {
    return memset(to, byte, count), cudaSuccess;
}

template <class T>
void atomicAdd(T* sum, T value) {
    *sum += value;
}

inline long long __double2ll_rn(double value) { return std::llrint(value); }

// Threads run from the last to the first, so what a higher lane passes down is already on record.
inline std::vector<std::vector<double>> shuffled;

template <class T>
T __shfl_down_sync(unsigned, T value, unsigned apart, unsigned width) {
    std::vector<double>& own = shuffled[threadIdx.x];
    own.push_back(value);
    return threadIdx.x % width + apart < width ? T(shuffled[threadIdx.x + apart].at(own.size() - 1)) : value;
}

template <class Job>
cudaError_t cudaLaunchKernel(void (*kernel)(Job), dim3 blocks, dim3 threads, void** arguments, size_t,
                             cudaStream_t) {
    if (!blocks.x || !blocks.y || !blocks.z || blocks.y > ME_MOST_BLOCKS || blocks.z > ME_MOST_BLOCKS) {
        return cudaErrorInvalidConfiguration;
    }
    shuffled.resize(threads.x);
    for (uint64_t block = 0; block < uint64_t(blocks.x) * blocks.y * blocks.z; ++block) {
        blockIdx = dim3(block % blocks.x, block / blocks.x % blocks.y, block / blocks.x / blocks.y);
        for (threadIdx.x = threads.x; threadIdx.x-- > 0;) {
            shuffled[threadIdx.x].clear();
            kernel(*static_cast<Job*>(arguments[0]));
            // On a GPU, a thread that skips a shuffle leaves the others of its warp undefined.
            if (shuffled[threadIdx.x].size() != shuffled.back().size()) std::abort();
        }
    }
    return cudaSuccess;
}
