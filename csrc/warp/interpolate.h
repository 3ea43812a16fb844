// Interpolation at one point, for the CPU and CUDA.
//
// A point is a whole voxel index plus a real shift. The two are never added as reals, so precision does not
// fall with the index. Every index that leaves this file lies inside the volume, whatever the shift.
//
// R is float or double or, on the CPU, a vector of them with a point in each lane. Hence the selects in
// place of branches, and `R{} + 1` for a constant.
#pragma once

#include "warp/jobs.h"

namespace medengine {

// The integers that go with R. cpu_lanes.h adds the vectors.
template <class R>
struct Integers {
    using type = int;
    static ME_INLINE R floor(R value) { return std::floor(value); }
    static ME_INLINE int truncate(R value) { return int(value); }
    static ME_INLINE bool any(bool holds) { return holds; }
};

template <class R>
using Int = typename Integers<R>::type;

// `clamp` again: a function that takes vectors must be defined under their instruction set.
template <class V>
ME_INLINE V limit(V value, V low, V high) {
    value = value > low ? value : low;
    return value < high ? value : high;
}

template <class R>
struct Point {
    Int<R> whole[3];
    R shift[3];

    ME_INLINE auto lost() const {
        return (shift[0] != shift[0]) | (shift[1] != shift[1]) | (shift[2] != shift[2]);
    }
};

// The voxel at or below a point along one axis, and the way on to the next, from 0 to 1.
template <class R>
struct Split {
    Int<R> index;
    R fraction;
};

template <class R>
ME_INLINE Split<R> split(Int<R> whole, R shift) {
    const R far = R{} + 0x1p30f, held = limit(shift, -far, far);
    const R below = Integers<R>::floor(held);
    return {whole + Integers<R>::truncate(below), held - below};
}

// Ties go up, as in ITK and scipy.
template <class R>
ME_INLINE Int<R> nearest_index(Int<R> whole, R shift) {
    const Split<R> at = split(whole, shift);
    return at.fraction >= 0.5f ? at.index + 1 : at.index;
}

// A voxel without weight does not count, even if it is NaN or infinite.
template <class R>
ME_INLINE R times(R weight, R value) {
    return weight != 0 ? weight * value : R{};
}

// Two neighbours along one axis, both inside the volume, and their weights.
template <class R>
struct Pair {
    Int<R> low;
    R weight[2];

    ME_INLINE R cover() const { return weight[0] + weight[1]; }
    ME_INLINE R sum(R first, R second) const { return times(weight[0], first) + times(weight[1], second); }
};

// Weighs voxels `index` and `index + 1` by a and b. At an edge the pair slides inside and the weights follow
// their voxels; the weight of a voxel outside is dropped or, with `border`, given to the edge.
template <class R>
ME_INLINE Pair<R> pair_at(Int<R> index, R a, R b, int size, bool border) {
    const R none = {};
    const Int<R> zero = {};
    if (border) {
        const auto beyond = (index < 0) | (index > size - 2);
        a = beyond ? a + b : a;
        b = beyond ? none : b;
        index = limit(index, zero, zero + (size - 1));
    }
    const Int<R> low = limit(index, zero, zero + (size > 1 ? size - 2 : 0)), slid = index - low;
    const R first = slid == 0 ? a : (slid == -1 ? b : none), second = slid == 0 ? b : (slid == 1 ? a : none);
    return {low, {first, size > 1 ? second : none}};
}

template <class R>
ME_INLINE Pair<R> linear_pair(Int<R> whole, R shift, int size, bool border) {
    const Split<R> at = split(whole, shift);
    return pair_at(at.index, 1 - at.fraction, at.fraction, size, border);
}

// The 2 x 2 x 2 voxels around a point. Corner k is at z + (k >> 2), y + (k >> 1 & 1), x + (k & 1).
template <class R>
struct Cell {
    Pair<R> axis[3];
    R outside;  // the weight of the padding; NaN for a lost point

    ME_INLINE int64_t offset(const Tensor& x) const {
        return x.offset(axis[0].low, axis[1].low, axis[2].low);
    }
    ME_INLINE R weight(int k) const {
        return axis[0].weight[k >> 2] * axis[1].weight[k >> 1 & 1] * axis[2].weight[k & 1];
    }
};

ME_INLINE int64_t corner(const Tensor& x, int k) {
    return int64_t(k >> 2) * x.step(0) + int64_t(k >> 1 & 1) * x.step(1) + int64_t(k & 1) * x.step(2);
}

// The cell of a point as if the volume had no edge.
template <class R>
ME_INLINE Cell<R> open_cell(const Point<R>& point) {
    Cell<R> cell = {};
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        const Split<R> at = split(point.whole[a], point.shift[a]);
        cell.axis[a] = {at.index, {1 - at.fraction, at.fraction}};
    }
    return cell;
}

// A lost point counts: `split` puts it far outside.
template <class R>
ME_INLINE bool leaves(const Cell<R>& open, const Tensor& x) {
    Int<R> beyond = {};
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        beyond |= (open.axis[a].low < 0) | (open.axis[a].low > x.size[a] - 2);
    }
    return Integers<R>::any(beyond);
}

template <class R>
ME_INLINE Cell<R> locate(const Point<R>& point, const Tensor& x, bool border) {
    Cell<R> cell = open_cell(point);
    if (!leaves(cell, x)) return cell;
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        const Pair<R> open = cell.axis[a];
        cell.axis[a] = pair_at(open.low, open.weight[0], open.weight[1], x.size[a], border);
    }
    const auto lost = point.lost();
    ME_UNROLL for (int side = 0; side < 2; ++side) {
        cell.axis[0].weight[side] = lost ? R{} : cell.axis[0].weight[side];
    }
    const R cover = cell.axis[0].cover() * cell.axis[1].cover() * cell.axis[2].cover();
    cell.outside = lost ? R{} + std::numeric_limits<float>::quiet_NaN() : 1 - cover;
    return cell;
}

// The point moved onto its nearest voxel, where linear interpolation and its transpose are those of nearest.
template <class R>
ME_INLINE Point<R> snap(Point<R> point) {
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        point.whole[a] = nearest_index(point.whole[a], point.shift[a]);
        point.shift[a] = point.shift[a] != point.shift[a] ? point.shift[a] : R{};
    }
    return point;
}

// What the padding adds to a sample. Integers cannot hold NaN, so for them a lost point is outside.
template <class T, class R>
ME_INLINE R padding(R outside, R fill) {
    if constexpr (std::is_integral_v<T>) outside = outside != outside ? R{} + 1 : outside;
    return times(outside, fill);
}

// Neighbouring channels that are read or written at once.
template <class T, int count>
struct alignas(sizeof(T) * count) Pack {
    T at[count];
};

// Trilinear interpolation of `count` neighbouring channels, without the padding. `first` is corner 0.
template <int count, class T, class R>
ME_INLINE void blend(const T* first, const Tensor& x, const Cell<R>& cell, R* sum) {
    ME_UNROLL for (int j = 0; j < count; ++j) {
        sum[j] = 0;
    }
    ME_UNROLL for (int k = 0; k < 8; ++k) {
        const R weight = cell.weight(k);
        const auto pack = *reinterpret_cast<const Pack<T, count>*>(first + corner(x, k));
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
    const Cell<R> open = open_cell(point), cell = locate(point, x, border);
    Pair<R> change[3];  // the derivatives of the weights
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        change[a] = {open.axis[a].low, {R{} - 1, R{} + 1}};
    }
    if (leaves(open, x)) {
        ME_UNROLL for (int a = 0; a < 3; ++a) {
            change[a] = pair_at(open.axis[a].low, R{} - 1, R{} + 1, x.size[a], border);
        }
    }
    const auto lost = point.lost();
    const R* at = moments.corner;
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        const Pair<R> u = a == 0 ? change[0] : cell.axis[0], v = a == 1 ? change[1] : cell.axis[1];
        const Pair<R> w = a == 2 ? change[2] : cell.axis[2];
        const R inside = u.sum(v.sum(w.sum(at[0], at[1]), w.sum(at[2], at[3])),
                               v.sum(w.sum(at[4], at[5]), w.sum(at[6], at[7])));
        gradient[a] = lost ? R{} : inside - times(u.cover() * v.cover() * w.cover(), fill * moments.total);
    }
}

constexpr int pick_inside = 0, pick_outside = 1, pick_lost = 2;

// The voxel nearest to a point.
template <class R>
struct Pick {
    Int<R> index[3], state;

    ME_INLINE int64_t offset(const Tensor& x) const { return x.offset(index[0], index[1], index[2]); }
};

template <class R>
ME_INLINE Pick<R> pick(const Point<R>& point, const Tensor& x, bool border) {
    const Int<R> zero = {};
    Pick<R> nearest;
    Int<R> moved = zero;
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        const Int<R> index = nearest_index(point.whole[a], point.shift[a]);
        nearest.index[a] = limit(index, zero, zero + (x.size[a] - 1));
        moved |= nearest.index[a] ^ index;
    }
    const Int<R> state = moved != 0 ? zero + (border ? pick_inside : pick_outside) : zero + pick_inside;
    nearest.state = point.lost() ? zero + pick_lost : state;
    return nearest;
}

template <class Word>
ME_INLINE Word picked(Word value, int state, const Words& words) {
    const Word keep = Word(0) - Word(state == pick_inside);  // a branch here would be hard to predict
    return (value & keep) | (Word(state == pick_outside ? words.fill : words.lost) & ~keep);
}

}  // namespace medengine
