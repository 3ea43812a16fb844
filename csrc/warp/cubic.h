// Cubic interpolation at one point, for the CPU and CUDA.
#pragma once

#include "warp/interpolate.h"

namespace medengine {

// The 4 x 4 x 4 voxels around a point, weighted by the Catmull-Rom spline.
template <class R>
struct CubicCell {
    int64_t offset[3][4];
    R weight[3][4];
    R outside;
};

template <class R>
ME_INLINE void catmull_rom(R t, R* weight) {
    const R s = 1 - t;
    weight[0] = R(-0.5) * t * s * s;
    weight[1] = s * (1 + t - R(1.5) * t * t);
    weight[2] = t * (1 + s - R(1.5) * s * s);
    weight[3] = R(-0.5) * s * t * t;
}

template <class R>
ME_INLINE CubicCell<R> locate_cubic(const Point<R>& point, const Tensor& x, bool border) {
    CubicCell<R> cell;
    R cover = 1;
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        const Split<R> at = split(point.whole[a], point.shift[a]);
        catmull_rom(at.fraction, cell.weight[a]);
        R dropped = 0;
        ME_UNROLL for (int k = 0; k < 4; ++k) {
            const int index = at.index + k - 1, held = clamp(index, 0, x.size[a] - 1);
            const bool kept = border | (held == index);
            cell.offset[a][k] = int64_t(held) * x.stride[a];
            dropped += kept ? R(0) : cell.weight[a][k];
            cell.weight[a][k] = (kept & !point.lost()) ? cell.weight[a][k] : R(0);
        }
        const bool beyond = ((at.index < -2) | (at.index > x.size[a])) & !border;
        cover *= beyond ? R(0) : 1 - dropped;
    }
    cell.outside = point.lost() ? std::numeric_limits<R>::quiet_NaN() : 1 - cover;
    return cell;
}

template <class T, class R>
ME_INLINE R blend_cubic(const T* channel, const CubicCell<R>& cell) {
    R sum = 0;
    ME_UNROLL for (int row = 0; row < 16; ++row) {
        const T* start = channel + cell.offset[0][row >> 2] + cell.offset[1][row & 3];
        R along = 0;
        ME_UNROLL for (int k = 0; k < 4; ++k) {
            along += times(cell.weight[2][k], widen<R>(start[cell.offset[2][k]]));
        }
        sum += times(cell.weight[0][row >> 2] * cell.weight[1][row & 3], along);
    }
    return sum;
}

}  // namespace medengine
