// One thread for each control point.
#include "common/cuda_launch.h"
#include "deeds/windows.h"

namespace medengine {
namespace {

constexpr int block = 128;

__global__ void match_kernel(Windows job) {
    const int64_t node = int64_t(blockIdx.x) * block + threadIdx.x, row = node / job.nodes[2];
    const int z = row / job.nodes[1];
    if (z < job.nodes[0]) match_window(job, z, row % job.nodes[1], node % job.nodes[2]);
}

}  // namespace

void match_windows_cuda(const Windows& job, int device, void* stream) {
    const int64_t count = int64_t(job.nodes[0]) * job.nodes[1] * job.nodes[2];
    const OnDevice current(device);
    launch(match_kernel, dim3((count + block - 1) / block), block, stream, job);
}

}  // namespace medengine
