// Interpolation at one point, for the CPU and CUDA.
//
// A point is a whole voxel index plus a real shift. The two are never added as reals, so precision does not
// fall with the index. Every index that leaves this file lies inside the volume, whatever the shift.
#pragma once

#include "warp/jobs.h"

namespace medengine {

template <class R>
struct Point {
    int whole[3];
    R shift[3];

    ME_INLINE bool lost() const {
        return (shift[0] != shift[0]) | (shift[1] != shift[1]) | (shift[2] != shift[2]);
    }
};

// The voxel at or below a point along one axis, and the way on to the next, from 0 to 1.
template <class R>
struct Split {
    int index;
    R fraction;
};

template <class R>
ME_INLINE Split<R> split(int whole, R shift) {
    const R held = clamp(shift, R(-0x1p30), R(0x1p30));
    const int truncated = int(held);
    const R rest = held - R(truncated);
    return {whole + truncated - (rest < 0), rest < 0 ? rest + 1 : rest};
}

// Ties go up, as in ITK and scipy.
template <class R>
ME_INLINE int nearest_index(int whole, R shift) {
    const Split<R> at = split(whole, shift);
    return at.index + (at.fraction >= R(0.5));
}

// A voxel without weight does not count, even if it is NaN or infinite.
template <class R>
ME_INLINE R times(R weight, R value) {
    return weight != 0 ? weight * value : R(0);
}

// Two neighbours along one axis, both inside the volume, and their weights.
template <class R>
struct Pair {
    int low;
    R weight[2];
};

// Weighs voxels `index` and `index + 1` by a and b. At an edge the pair slides inside and the weights follow
// their voxels; the weight of a voxel outside is dropped or, with `border`, given to the edge.
template <class R>
ME_INLINE Pair<R> pair_at(int index, R a, R b, int size, bool border) {
    const int low = clamp(index, 0, size > 1 ? size - 2 : 0), slid = index - low;
    const R edge = border ? a + b : R(0);
    const R before = ((slid == -1) & !border) ? b : edge, after = ((slid == 1) & !border) ? a : edge;
    const R first = slid == 0 ? a : slid < 0 ? before : R(0);
    const R second = slid == 0 ? b : slid > 0 ? after : R(0);
    return {low, {((size == 1) & border) ? edge : first, size == 1 ? R(0) : second}};
}

template <class R>
ME_INLINE Pair<R> linear_pair(int whole, R shift, int size, bool border) {
    const Split<R> at = split(whole, shift);
    return pair_at(at.index, 1 - at.fraction, at.fraction, size, border);
}

// The 2 x 2 x 2 voxels around a point. Corner k is at z + (k >> 2), y + (k >> 1 & 1), x + (k & 1).
template <class R>
struct Cell {
    int64_t offset;
    Pair<R> axis[3];
    R outside;  // the weight of the padding; NaN for a lost point

    ME_INLINE R weight(int k) const {
        return axis[0].weight[k >> 2] * axis[1].weight[k >> 1 & 1] * axis[2].weight[k & 1];
    }
    ME_INLINE R cover(int a) const { return axis[a].weight[0] + axis[a].weight[1]; }
};

ME_INLINE int64_t corner(const Tensor& x, int k) {
    return int64_t(k >> 2) * x.step(0) + int64_t(k >> 1 & 1) * x.step(1) + int64_t(k & 1) * x.step(2);
}

// With `snap` all the weight goes to the nearest voxel.
template <class R>
ME_INLINE Cell<R> locate(const Point<R>& point, const Tensor& x, bool border, bool snap = false) {
    Cell<R> cell;
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        const Split<R> at = split(point.whole[a], point.shift[a]);
        const R t = snap ? (at.fraction >= R(0.5) ? R(1) : R(0)) : at.fraction;
        cell.axis[a] = pair_at(at.index, 1 - t, t, x.size[a], border);
    }
    const bool lost = point.lost();
    ME_UNROLL for (int side = 0; side < 2; ++side) {
        cell.axis[0].weight[side] = lost ? R(0) : cell.axis[0].weight[side];
    }
    cell.offset = x.offset(cell.axis[0].low, cell.axis[1].low, cell.axis[2].low);
    cell.outside =
        lost ? std::numeric_limits<R>::quiet_NaN() : 1 - cell.cover(0) * cell.cover(1) * cell.cover(2);
    return cell;
}

// What the padding adds to a sample. Integers cannot hold NaN, so for them a lost point is outside.
template <class T, class R>
ME_INLINE R padding(R outside, R fill) {
    return std::is_integral_v<T> && outside != outside ? fill : times(outside, fill);
}

// Neighbouring channels that are read or written at once.
template <class T, int count>
struct alignas(sizeof(T) * count) Pack {
    T at[count];
};

// Trilinear interpolation of `count` neighbouring channels, without the padding.
template <int count, class T, class R>
ME_INLINE void blend(const T* channel, const Tensor& x, const Cell<R>& cell, R* sum) {
    ME_UNROLL for (int j = 0; j < count; ++j) sum[j] = 0;
    ME_UNROLL for (int k = 0; k < 8; ++k) {
        const R weight = cell.weight(k);
        const auto pack = *reinterpret_cast<const Pack<T, count>*>(channel + cell.offset + corner(x, k));
        ME_UNROLL for (int j = 0; j < count; ++j) {
            sum[j] = weight != 0 ? sum[j] + weight * widen<R>(pack.at[j]) : sum[j];
        }
    }
}

// Sums over channels of the incoming gradient times each corner, and times one.
template <class R>
struct Moments {
    R corner[8], total;
};

// The gradient of the displacement. On a voxel centre it is the derivative towards higher indices.
template <class R>
ME_INLINE void slope(const Point<R>& point, const Tensor& x, bool border, R fill, const Moments<R>& moments,
                     R* gradient) {
    const Cell<R> cell = locate(point, x, border);
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        Cell<R> change = cell;
        change.axis[a] = pair_at(split(point.whole[a], point.shift[a]).index, R(-1), R(1), x.size[a], border);
        R sum = times(-change.cover(0) * change.cover(1) * change.cover(2), fill * moments.total);
        ME_UNROLL for (int k = 0; k < 8; ++k) sum += times(change.weight(k), moments.corner[k]);
        gradient[a] = point.lost() ? R(0) : sum;
    }
}

// The voxel nearest to a point.
struct Pick {
    enum State : int { inside, outside, lost };
    int64_t offset;
    int state;

    template <class Word>
    ME_INLINE Word from(const Word* channel, const Words& words) const {
        const Word value = channel[offset];
        return state == inside ? value : Word(state == outside ? words.fill : words.lost);
    }
};

template <class R>
ME_INLINE Pick pick(const Point<R>& point, const Tensor& x, bool border) {
    int held[3], moved = 0;
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        const int index = nearest_index(point.whole[a], point.shift[a]);
        held[a] = clamp(index, 0, x.size[a] - 1);
        moved |= held[a] ^ index;
    }
    const int state = ((moved != 0) & !border) ? Pick::outside : Pick::inside;
    return {x.offset(held[0], held[1], held[2]), point.lost() ? int(Pick::lost) : state};
}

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
    for (int row = 0; row < 16; ++row) {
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
