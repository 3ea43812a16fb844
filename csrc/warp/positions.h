// Where an output voxel looks, under a coarse field or a matrix. For the CPU and CUDA.
#pragma once

#include "warp/interpolate.h"

namespace medengine {

// The knots of a coarse field on either side of an output voxel, and the weight of the higher.
template <class R>
struct Knots {
    int low, high;
    R fraction;
};

template <class R>
ME_INLINE Knots<R> knots_at(const Stretch& stretch, int index) {
    const R position = clamp(R(stretch.scale) * R(index) + R(stretch.offset), R(0), R(stretch.knots - 1));
    const int low = least(int(position), stretch.knots - 1);
    return {low, least(low + 1, stretch.knots - 1), position - R(low)};
}

template <class R>
ME_INLINE R mix(R low, R high, R fraction) {
    return (1 - fraction) * low + fraction * high;
}

// One component of a coarse field at knot x, interpolated in z and y.
template <class R>
ME_INLINE R between_rows(const R* component, const Tensor& field, Knots<R> z, Knots<R> y, int x) {
    const R* low = component + field.offset(z.low, 0, x);
    const R* high = component + field.offset(z.high, 0, x);
    const int64_t front = field.offset(0, y.low, 0), back = field.offset(0, y.high, 0);
    return mix(mix(low[front], low[back], y.fraction), mix(high[front], high[back], y.fraction), z.fraction);
}

// Output voxels from `first` up to `end` include all that draw on one knot.
struct Span {
    int first, end;
};

ME_INLINE Span span_of(const Shrink& job, int knot) {
    const Stretch& stretch = job.stretch;
    if (stretch.scale == 0) return {0, job.size};
    const double centre = (knot - stretch.offset) / stretch.scale, reach = 1 / stretch.scale + 1;
    return {int(clamp(centre - reach, 0.0, double(job.size))),
            int(clamp(centre + reach + 1, 0.0, double(job.size)))};
}

template <class R>
ME_INLINE R share_of(const Stretch& stretch, int knot, int index) {
    const Knots<R> at = knots_at<R>(stretch, index);
    return (at.low == knot ? 1 - at.fraction : R(0)) + (at.high == knot ? at.fraction : R(0));
}

// A resampled voxel's centre along one axis of the input, which ends half a voxel past its outer centres.
struct Centre {
    int whole;
    float shift;
    int inside;
};

// A row of the output, along one axis of the input.
struct Line {
    double start, step, size;
};

ME_INLINE Line line_at(const Resample& job, int axis, int z, int y) {
    const double* row = job.matrix[axis];
    return {row[0] * z + row[1] * y + row[3], row[2], double(job.x.size[axis])};
}

ME_INLINE Centre centre_at(const Line& line, int x) {
    constexpr double slack = 1e-6;
    const double position = line.start + line.step * x, held = clamp(position, -1.0, line.size);
    const int whole = int(held);
    const double margin = 0.5 * line.size + slack - std::fabs(position - 0.5 * (line.size - 1));
    // Going through a float32 near 1 removes the matrix's round-off, so points on a tie all fall the same
    // way.
    return {whole, float(held - whole + 1) - 1, float(margin) >= 0};
}

// From a voxel's centre to its sample k along `axis` of the output, in output voxels.
ME_INLINE double sample_step(const Resample& job, int axis, int k) {
    return (k - 0.5 * (job.samples[axis] - 1)) * job.pitch[axis];
}

// From a voxel's centre to its sample k of all, along `axis` of the input.
ME_INLINE float sample_shift(const Resample& job, int axis, int k) {
    const double* row = job.matrix[axis];
    const int line = k / job.samples[2];
    return float(row[0] * sample_step(job, 0, line / job.samples[1]) +
                 row[1] * sample_step(job, 1, line % job.samples[1]) +
                 row[2] * sample_step(job, 2, k % job.samples[2]));
}

}  // namespace medengine
