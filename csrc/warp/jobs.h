// What the kernels are asked to do. medengine.ops checks shapes, dtypes and limits before it calls.
#pragma once

#include <cmath>

#include "common/elements.h"

namespace medengine {

// (N, C, D, H, W) with strides in elements. An axis has at most 10^9 voxels and a plane fewer than 2^31.
struct Tensor {
    void* data;
    Dtype dtype;
    int64_t batch, channels, batch_stride, channel_stride;
    int size[3], stride[3];

    ME_INLINE int64_t voxels() const { return int64_t(size[0]) * size[1] * size[2]; }
    ME_INLINE int64_t offset(int z, int y, int x) const {
        return int64_t(z) * stride[0] + int64_t(y) * stride[1] + int64_t(x) * stride[2];
    }
    // From a voxel to its next neighbour; along an axis of one voxel that is the voxel itself.
    ME_INLINE int step(int axis) const { return size[axis] > 1 ? stride[axis] : 0; }
    template <class T>
    ME_INLINE T* channel(int64_t n, int64_t c) const {
        return static_cast<T*>(data) + n * batch_stride + c * channel_stride;
    }
};

enum class Mode { nearest, linear, cubic };

// Output voxel i lies at `scale * i + offset` among the `knots` of a coarse field.
struct Stretch {
    double scale, offset;
    int knots;
};

// The padding value and the value for a NaN displacement, as the bits of an element.
struct Words {
    uint64_t fill, lost;
};

// out[p] = x[p + field[p]]. `out` is dense, with channels first or last. A coarse field holds Real<T>.
struct Warp {
    Tensor x, field, out;
    Mode mode;
    bool border, coarse;
    double fill;
    Words words;
    Stretch stretch[3];
};

// The gradients of a warp whose `out` holds the incoming gradient. Those with null data are skipped.
struct Gradients {
    Tensor x;             // Real<T>, dense, not yet cleared; int64 where `scale` is given
    Tensor field;         // Real<T> (N, 3, D, H, W) at the size of `out`, contiguous
    const double* scale;  // CUDA only: sum in fixed point, in units of 1 / *scale
};

// The transpose of upsampling along one axis: contiguous (outer, size, inner) to (outer, knots, inner).
struct Shrink {
    const void* fine;
    void* coarse;
    Dtype dtype;
    int64_t outer, inner;
    int size;
    Stretch stretch;
};

// out[p] is the mean of x at `matrix * (p + s, 1)` over `samples` steps s per axis, `pitch` apart.
// One batch and channel. `out` is float32, or x's dtype for nearest, and contiguous unless `aligned`.
struct Resample {
    Tensor x, out;
    double matrix[3][4];
    int samples[3];
    double pitch[3];
    bool nearest;
    bool aligned;  // CPU only: the matrix is diagonal
    float fill;
    Words words;

    ME_INLINE int sample_count() const { return samples[0] * samples[1] * samples[2]; }
};

// CPU kernels use `threads`; CUDA kernels use `stream`, on `device`.
struct Place {
    int threads, device;
    void* stream;
};

struct Kernels {
    void (*forward)(const Warp&, Place);
    void (*backward)(const Warp&, const Gradients&, Place);
    void (*shrink)(const Shrink&, Place);
    void (*resample)(const Resample&, Place);
};

template <class Body>
void with_resampled(Dtype dtype, Body body) {
    dtype == Dtype::int32 ? body(int32_t{}) : with_interpolated(dtype, body);
}

// For nearest: a word as wide as an element, and the type that coordinates are computed in.
template <class Body>
void with_moved(Dtype dtype, Body body) {
    if (dtype == Dtype::float64) return body(uint64_t{}, double{});
    with_word(dtype, [&](auto word) { body(word, float{}); });
}

inline int64_t dense_bytes(const Tensor& dense) {
    int64_t bytes = dense.batch * dense.channels * dense.voxels();
    with_word(dense.dtype, [&](auto word) { bytes *= sizeof word; });
    return bytes;
}

#if defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__)
#define MEDENGINE_AVX2 1
#endif

Kernels portable_kernels();
Kernels avx2_kernels();
Kernels cuda_kernels();

}  // namespace medengine
