// The local correlation of two images around a control point, and its Gauss-Newton terms. For the CPU and CUDA.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/portable.h"

#ifdef __CUDACC__
#define ME_LANES
#else
#define ME_LANES _Pragma("omp simd")
#endif

namespace medengine {

// A window is a tent of seven voxels a side. Rows are taken eight voxels at a time.
constexpr int window_reach = 3, window_lanes = 8, window_outputs = 11;

// `a`, `b` and `weight` are (D, H, W), W at least `window_lanes + 2`. Control point i lies at voxel `i * spacing`.
// `out` is (11, nodes). With both windows scaled to unit variance, and b's sign turned to agree with a's, moving a
// by -d / 2 and b by d / 2 voxels changes their mean squared difference by d'Hd - 2 d'g. The rows of `out` are:
// H (zz, yy, xx, zy, yx, xz), g (z, y, x), the correlation, and the mean weight.
struct Windows {
    const float *a, *b, *weight;
    float* out;
    int size[3], nodes[3], spacing;
    float floor;  // Variance below this is noise.
};

ME_INLINE float tent(int apart) {
    const int height = window_reach + 1 - (apart < 0 ? -apart : apart);
    return height > 0 ? float(height) / ((window_reach + 1) * (window_reach + 1)) : 0.0f;
}

// The part of a window that has a voxel on every side, for central differences.
struct Window {
    int centre[3], first[3], last[2];
    float across[window_lanes];

    ME_INLINE Window(const Windows& job, const int node[3]) {
        for (int a = 0; a < 3; ++a) {
            centre[a] = node[a] * job.spacing;
            first[a] = centre[a] > window_reach ? centre[a] - window_reach : 1;
            if (a < 2) last[a] = centre[a] + window_reach < job.size[a] - 1 ? centre[a] + window_reach : job.size[a] - 2;
        }
        if (first[2] + window_lanes >= job.size[2]) first[2] = job.size[2] - window_lanes - 1;
        for (int lane = 0; lane < window_lanes; ++lane) across[lane] = tent(first[2] + lane - centre[2]);
    }
};

// The weighted sums of the N values that `terms` adds for each voxel.
template <int N, class Terms>
ME_INLINE void sum_window(const Windows& job, const Window& window, const Terms& terms, float (&totals)[N]) {
    float sums[N][window_lanes] = {};
    for (int z = window.first[0]; z <= window.last[0]; ++z) {
        for (int y = window.first[1]; y <= window.last[1]; ++y) {
            const int64_t row = (int64_t(z) * job.size[1] + y) * job.size[2] + window.first[2];
            const float height = tent(z - window.centre[0]) * tent(y - window.centre[1]);
            ME_LANES for (int lane = 0; lane < window_lanes; ++lane) {
                terms.add(job, row + lane, height * window.across[lane] * job.weight[row + lane], sums, lane);
            }
        }
    }
    for (int i = 0; i < N; ++i) {
        const float* s = sums[i];
        totals[i] = ((s[0] + s[4]) + (s[1] + s[5])) + ((s[2] + s[6]) + (s[3] + s[7]));
    }
}

// Taken about the window's central values, which keeps float32 exact enough.
struct Moments {
    float centre_a, centre_b;

    ME_INLINE void add(const Windows& job, int64_t i, float w, float (&sums)[6][window_lanes], int lane) const {
        const float a = job.a[i] - centre_a, b = job.b[i] - centre_b;
        sums[0][lane] += w;
        sums[1][lane] += w * a;
        sums[2][lane] += w * b;
        sums[3][lane] += w * a * a;
        sums[4][lane] += w * b * b;
        sums[5][lane] += w * a * b;
    }
};

// The mean gradient with itself (6), with the difference (3), with the mean image (3), and alone (3).
struct Slopes {
    float mean_a, mean_b, gain_a, gain_b;

    ME_INLINE float slope(const Windows& job, int64_t i, int64_t step) const {
        return 0.25f * gain_a * (job.a[i + step] - job.a[i - step]) + 0.25f * gain_b * (job.b[i + step] - job.b[i - step]);
    }

    ME_INLINE void add(const Windows& job, int64_t i, float w, float (&sums)[15][window_lanes], int lane) const {
        const float a = gain_a * (job.a[i] - mean_a), b = gain_b * (job.b[i] - mean_b);
        const float z = slope(job, i, int64_t(job.size[1]) * job.size[2]), y = slope(job, i, job.size[2]), x = slope(job, i, 1);
        add_axis(0, w * z, z, y, a, b, sums, lane);
        add_axis(1, w * y, y, x, a, b, sums, lane);
        add_axis(2, w * x, x, z, a, b, sums, lane);
    }

    static ME_INLINE void add_axis(int axis, float weighted, float own, float next, float a, float b,
                                   float (&sums)[15][window_lanes], int lane) {
        sums[axis][lane] += weighted * own;
        sums[3 + axis][lane] += weighted * next;
        sums[6 + axis][lane] += weighted * (a - b);
        sums[9 + axis][lane] += weighted * (a + b);
        sums[12 + axis][lane] += weighted;
    }
};

ME_INLINE void match_window(const Windows& job, int z, int y, int x) {
    const int node[3] = {z, y, x};
    const Window window(job, node);
    const int64_t count = int64_t(job.nodes[0]) * job.nodes[1] * job.nodes[2];
    const int64_t middle = ((int64_t(z) * job.size[1] + y) * job.size[2] + x) * job.spacing;
    float* out = job.out + (int64_t(z) * job.nodes[1] + y) * job.nodes[2] + x;
    float m[6], s[15];
    sum_window(job, window, Moments{job.a[middle], job.b[middle]}, m);
    if (m[0] < 0.02f) {
        for (int i = 0; i < window_outputs; ++i) out[i * count] = 0;
        return;
    }
    const float per = 1 / m[0], mean_a = m[1] * per, mean_b = m[2] * per;
    const float gain_a = 1 / sqrtf(fabsf(m[3] * per - mean_a * mean_a) + job.floor);
    const float gain_b = 1 / sqrtf(fabsf(m[4] * per - mean_b * mean_b) + job.floor);
    const float correlation = (m[5] * per - mean_a * mean_b) * gain_a * gain_b;
    sum_window(job, window, Slopes{job.a[middle] + mean_a, job.b[middle] + mean_b, gain_a, copysignf(gain_b, correlation)}, s);
    // Motion that only changes a window's brightness or contrast cannot be seen, so those parts are taken out.
    const float common = per * per / (2 + 2 * fabsf(correlation));
    for (int i = 0; i < 6; ++i) {
        const int p = i % 3, q = (p + i / 3) % 3;
        out[i * count] = s[i] * per - s[12 + p] * s[12 + q] * per * per - s[9 + p] * s[9 + q] * common;
    }
    for (int a = 0; a < 3; ++a) out[(6 + a) * count] = s[6 + a] * per;
    out[9 * count] = correlation;
    out[10 * count] = m[0];
}

void match_windows_cuda(const Windows& job, int device, void* stream);

}  // namespace medengine
