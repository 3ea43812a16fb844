// The cost of every displacement of every control point: the mean Hamming distance over its patch.
#pragma once

#include <cstring>
#include <vector>

#include "deeds/descriptors.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace medengine {

// `source` and `target` are descriptor words (D, H, W). Control point i lies at voxel `i * spacing`.
// `costs` is (nodes, L, L, L) with L = 2 * radius + 1; label l moves by `(l - radius) * step` voxels.
struct Costs {
    const int64_t *source, *target;
    float* costs;
    int size[3], nodes[3], spacing, radius, step;
};

constexpr int patch_side = 4, patch_samples = patch_side * patch_side * patch_side, cost_lanes = 8;
// What a sample is taken to cost where nothing is known: between a match and a mismatch.
constexpr int typical_distance = 12;

// The target with a margin of outside words, and each row sorted by x modulo `step`,
// so that the words that one sample meets along x lie side by side.
struct Phased {
    int margin, step;
    int64_t run, row, slice;
    std::vector<int64_t> words;

    explicit Phased(const Costs& job)
        : margin(job.radius * job.step),
          step(job.step),
          run((job.size[2] + 2 * margin) / step + cost_lanes + 1),
          row(run * step),
          slice(row * (job.size[1] + 2 * margin)),
          words(slice * (job.size[0] + 2 * margin), outside) {
        const int64_t* from = job.target;
        for (int z = 0; z < job.size[0]; ++z) {
            for (int y = 0; y < job.size[1]; ++y, from += job.size[2]) {
                for (int phase = 0; phase < step; ++phase) {
                    int64_t* to = &words[first_label(z + margin, y + margin, phase + margin)];
                    for (int x = phase; x < job.size[2]; x += step) *to++ = from[x];
                }
            }
        }
    }

    // Where a voxel lands under the lowest label.
    int64_t first_label(int z, int y, int x) const { return z * slice + y * row + x % step * run + x / step; }
};

struct Patch {
    int64_t words[patch_samples], offsets[patch_samples];
    int count = 0;
    int64_t neutral;  // A sample that leaves the target costs what the patch costs now: no gain and no loss.
};

ME_INLINE void gather(const Costs& job, const Phased& target, const int node[3], Patch& patch) {
    const int pitch = (job.spacing + patch_side / 2) / patch_side + (job.spacing < patch_side / 2);
    int64_t total = typical_distance, seen = 1;
    for (int sample = 0; sample < patch_samples; ++sample) {
        const int along[3] = {sample / patch_side / patch_side, sample / patch_side % patch_side, sample % patch_side};
        int at[3];
        bool inside = true;
        for (int a = 0; a < 3; ++a) {
            at[a] = node[a] * job.spacing + along[a] * pitch - (patch_side - 1) * pitch / 2;
            inside &= at[a] >= 0 && at[a] < job.size[a];
        }
        const int64_t voxel = (int64_t(at[0]) * job.size[1] + at[1]) * job.size[2] + at[2];
        if (!inside || job.source[voxel] < 0) continue;
        patch.words[patch.count] = job.source[voxel];
        patch.offsets[patch.count++] = target.first_label(at[0], at[1], at[2]);
        if (job.target[voxel] < 0) continue;
        total += __builtin_popcountll(job.source[voxel] ^ job.target[voxel]);
        ++seen;
    }
    patch.neutral = (total + seen / 2) / seen;
}

// The costs of `count` labels that follow one another along x. Up to `cost_lanes` words are read.
ME_INLINE void sum_distances(const Patch& patch, const int64_t* words, int count, float* costs) {
    for (int lane = 0; lane < count; ++lane) {
        int64_t sum = 0;
        for (int sample = 0; sample < patch.count; ++sample) {
            const int64_t word = words[patch.offsets[sample] + lane];
            sum += word < 0 ? patch.neutral : __builtin_popcountll(word ^ patch.words[sample]);
        }
        costs[lane] = float(sum) / patch_samples;
    }
}

#if defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__)
ME_TARGET("avx512f,avx512vl,avx512dq,avx512vpopcntdq")
inline void sum_distances_avx512(const Patch& patch, const int64_t* words, int count, float* costs) {
    const __m512i neutral = _mm512_set1_epi64(patch.neutral), zero = _mm512_setzero_si512();
    __m512i sums = zero;
#pragma GCC unroll 4
    for (int sample = 0; sample < patch.count; ++sample) {
        const __m512i word = _mm512_loadu_si512(words + patch.offsets[sample]);
        const __m512i different = word ^ _mm512_set1_epi64(patch.words[sample]);
        sums += _mm512_mask_popcnt_epi64(neutral, _mm512_cmpge_epi64_mask(word, zero), different);
    }
    _mm256_mask_storeu_ps(costs, (1 << count) - 1, _mm512_cvtepi64_ps(sums) / float(patch_samples));
}
#else
constexpr auto sum_distances_avx512 = sum_distances;
#endif

inline void fill_costs(const Costs& job, int threads) {
    const Phased target(job);
    const int side = 2 * job.radius + 1;
    const bool wide = chosen_simd == Simd::avx512;
    for_each_task(int64_t(job.nodes[0]) * job.nodes[1], threads, [&](int64_t row) ME_BODY {
        float* costs = job.costs + row * job.nodes[2] * side * side * side;
        for (int x = 0; x < job.nodes[2]; ++x) {
            const int node[3] = {int(row / job.nodes[1]), int(row % job.nodes[1]), x};
            Patch patch;
            gather(job, target, node, patch);
            for (int line = 0; line < side * side; ++line, costs += side) {
                const int64_t* words = &target.words[(line / side * target.slice + line % side * target.row) * job.step];
                for (int first = 0; first < side; first += cost_lanes) {
                    const int count = std::min(cost_lanes, side - first);
                    if (wide) sum_distances_avx512(patch, words + first, count, costs + first);
                    else sum_distances(patch, words + first, count, costs + first);
                }
            }
        }
    });
}

}  // namespace medengine
