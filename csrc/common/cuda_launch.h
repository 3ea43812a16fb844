// Starting CUDA kernels on the caller's device and stream.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

namespace medengine {

inline void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or the next call would report it again
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

// Makes a device current while it lives.
class OnDevice {
  public:
    explicit OnDevice(int device) : device_(device) {
        check(cudaGetDevice(&previous_));
        check(cudaSetDevice(device));
    }
    ~OnDevice() {
        if (previous_ != device_) cudaSetDevice(previous_);
    }
    OnDevice(const OnDevice&) = delete;

  private:
    int device_, previous_ = 0;
};

template <class Job>
void launch(void (*kernel)(Job), dim3 blocks, int threads, void* stream, Job job) {
    void* arguments[] = {&job};
    check(cudaLaunchKernel(kernel, blocks, dim3(threads), arguments, 0, static_cast<cudaStream_t>(stream)));
}

}  // namespace medengine
