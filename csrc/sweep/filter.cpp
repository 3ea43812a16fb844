#include "sweep/filter.h"

#include <algorithm>

#include "common/portable.h"

// The loader picks the AVX2 copy of a function on a processor that has it.
#if defined(__x86_64__) && defined(__GLIBC__)
#define ME_CLONED __attribute__((target_clones("avx2", "default")))
#else
#define ME_CLONED
#endif

namespace sweep {
namespace {

ME_INLINE void add_scaled(float* __restrict to, const float* __restrict from, float weight, int count) {
  for (int i = 0; i < count; ++i) to[i] += weight * from[i];
}

ME_INLINE bool all_zero(const float* row, int count) {
  int any = 0;
  for (int i = 0; i < count; ++i) any |= row[i] != 0.f;
  return !any;
}

// Mixes `count` rows, `stride` apart, with their neighbours. A vessel leaves most rows empty, and they are skipped.
ME_CLONED void filter_rows(float* first, int count, int64_t stride, int width, const std::vector<float>& kernel,
                           std::vector<float>& sums) {
  const int reach = int(kernel.size()) / 2;
  sums.assign(size_t(count) * width, 0.f);
  for (int from = 0; from < count; ++from) {
    const float* row = first + from * stride;
    if (all_zero(row, width)) continue;
    for (int to = std::max(from - reach, 0); to <= std::min(from + reach, count - 1); ++to)
      add_scaled(&sums[size_t(to) * width], row, kernel[to - from + reach], width);
  }
  for (int to = 0; to < count; ++to) std::copy_n(&sums[size_t(to) * width], width, first + to * stride);
}

ME_CLONED void filter_row(float* row, int width, const std::vector<float>& kernel, std::vector<float>& padded) {
  if (all_zero(row, width)) return;
  padded.assign(width + kernel.size(), 0.f);
  std::copy_n(row, width, &padded[kernel.size() / 2]);
  std::fill_n(row, width, 0.f);
  for (size_t tap = 0; tap < kernel.size(); ++tap) add_scaled(row, &padded[tap], kernel[tap], width);
}

}  // namespace

void filter(float* volume, const int size[3], const std::vector<std::vector<float>>& kernels, int threads) {
  const int depth = size[0], height = size[1], width = size[2];
  const int64_t slice = int64_t(height) * width;
#pragma omp parallel num_threads(threads)
  {
    std::vector<float> sums;
#pragma omp for schedule(dynamic, 4)
    for (int z = 0; z < depth; ++z) {
      for (int y = 0; y < height; ++y) filter_row(volume + z * slice + int64_t(y) * width, width, kernels[2], sums);
      filter_rows(volume + z * slice, height, width, width, kernels[1], sums);
    }
#pragma omp for schedule(dynamic, 4)
    for (int y = 0; y < height; ++y) filter_rows(volume + int64_t(y) * width, depth, slice, width, kernels[0], sums);
  }
}

}  // namespace sweep
