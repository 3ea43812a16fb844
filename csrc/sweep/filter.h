#pragma once

#include <cstdint>
#include <vector>

namespace sweep {

// Convolves a contiguous (z, y, x) volume in place with one symmetric kernel of odd length per axis.
// The volume is taken to be zero outside.
void filter(float* volume, const int size[3], const std::vector<std::vector<float>>& kernels, int threads);

}  // namespace sweep
