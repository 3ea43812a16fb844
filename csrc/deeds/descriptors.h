// MIND-SSC: how alike the patches around a voxel's six neighbours are, for the twelve pairs that share an edge.
#pragma once

#include <cmath>
#include <vector>

#include "deeds/cpu.h"

namespace medengine {

// A word holds twelve channels of five bits. Each counts in ones, so Hamming distance is L1 distance.
// The word of a voxel outside the image is negative.
constexpr int channels = 12, channel_bits = 5;
constexpr int64_t outside = INT64_MIN;

// `image` is (D, H, W) with `reach + 1` more voxels on every side; `known` and `words` are (D, H, W).
struct Describe {
    const float* image;
    const bool* known;
    int64_t* words;
    int size[3], reach;
    float floor;  // Patch distances below this are noise.
};

// One plane of squared differences between two shifts of the image, summed over 3 x 3 pixels.
ME_INLINE void plane_distance(const float* a, const float* b, int height, int width, int64_t row,
                              float* __restrict sums, float* __restrict out) {
    for (int y = -1; y <= height; ++y) {
        const float *p = a + y * row, *q = b + y * row;
        float* line = sums + int64_t(y + 1) * width;
        for (int x = 0; x < width; ++x) {
            const float left = p[x - 1] - q[x - 1], middle = p[x] - q[x], right = p[x + 1] - q[x + 1];
            line[x] = left * left + middle * middle + right * right;
        }
    }
    for (int64_t i = 0; i < int64_t(height) * width; ++i) out[i] = sums[i] + sums[i + width] + sums[i + 2 * width];
}

// `planes` is (3, channels, pixels): the distances of the slices below, at and above, in any order.
ME_INLINE void quantise(const float* planes, int64_t pixels, float floor, const bool* known,
                        int64_t* __restrict words) {
    // Where exp(-distance / mean distance) passes 0.1, 0.3, 0.5, 0.7 and 0.9.
    constexpr float steps[channel_bits] = {2.3026f, 1.2040f, 0.6931f, 0.3567f, 0.1054f};
    const uint8_t* inside = reinterpret_cast<const uint8_t*>(known);
#pragma omp simd
    for (int64_t i = 0; i < pixels; ++i) {
        const auto distance = [&](int c) ME_BODY {
            return planes[c * pixels + i] + planes[(channels + c) * pixels + i] + planes[(2 * channels + c) * pixels + i];
        };
        float least = INFINITY, total = 0;
        ME_UNROLL for (int c = 0; c < channels; ++c) {
            const float value = distance(c);
            least = value < least ? value : least;
            total += value;
        }
        const float scale = 1 / (total / channels - least + 27 * floor);
        uint32_t low = 0, high = 0;
        ME_UNROLL for (int c = 0; c < channels / 2; ++c) {
            const float first = (distance(c) - least) * scale, second = (distance(c + channels / 2) - least) * scale;
            ME_UNROLL for (int bit = 0; bit < channel_bits; ++bit) {
                low |= first < steps[bit] ? 1u << (c * channel_bits + bit) : 0;
                high |= second < steps[bit] ? 1u << (c * channel_bits + bit) : 0;
            }
        }
        words[i] = inside[i] ? int64_t(low) | int64_t(high) << (channels / 2 * channel_bits) : outside;
    }
}

inline void describe(const Describe& job, int threads) {
    const int depth = job.size[0], height = job.size[1], width = job.size[2], margin = job.reach + 1;
    const int64_t row = width + 2 * margin, slice = row * (height + 2 * margin), pixels = int64_t(height) * width;
    const int64_t neighbours[3] = {slice * job.reach, row * job.reach, job.reach};
    const int slabs = std::min(threads, depth);
    for_each_task(slabs, threads, [&](int64_t slab) ME_BODY {
        std::vector<float> planes(3 * channels * pixels), sums(pixels + 2 * width);
        const int first = depth * slab / slabs, end = depth * (slab + 1) / slabs;
        for (int z = first - 1; z <= end; ++z) {
            const float* centre = job.image + (z + margin) * slice + margin * row + margin;
            for (int c = 0; c < channels; ++c) {
                const int64_t one = neighbours[c / 4], other = neighbours[(c / 4 + 1) % 3];
                plane_distance(centre + (c & 1 ? one : -one), centre + (c & 2 ? other : -other), height, width, row,
                               sums.data(), &planes[((z + 1) % 3 * channels + c) * pixels]);
            }
            if (z <= first) continue;
            quantise(planes.data(), pixels, job.floor, job.known + (z - 1) * pixels, job.words + (z - 1) * pixels);
        }
    });
}

}  // namespace medengine
