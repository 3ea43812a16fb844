// One thread for each control point.
#include <stdexcept>

#include "deeds/windows.h"

namespace medengine {
namespace {

constexpr int block = 128;

__global__ void match_kernel(Windows job, int64_t count) {
    const int64_t node = int64_t(blockIdx.x) * block + threadIdx.x, row = node / job.nodes[2];
    if (node < count) match_window(job, row / job.nodes[1], row % job.nodes[1], node % job.nodes[2]);
}

void check(cudaError_t status) {
    if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

}  // namespace

void match_windows_cuda(const Windows& job, int device, void* stream) {
    const int64_t count = int64_t(job.nodes[0]) * job.nodes[1] * job.nodes[2];
    int before;
    check(cudaGetDevice(&before));
    check(cudaSetDevice(device));
    match_kernel<<<(count + block - 1) / block, block, 0, static_cast<cudaStream_t>(stream)>>>(job, count);
    const cudaError_t launched = cudaGetLastError();
    check(cudaSetDevice(before));
    check(launched);
}

}  // namespace medengine
