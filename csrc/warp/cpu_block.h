// The CPU works on blocks of consecutive output voxels. It locates a block once, in loops that the compiler
// vectorises, and then reads every channel through it.
#pragma once

#include "warp/cpu_lanes.h"

namespace medengine {
namespace {

constexpr int block_voxels = 512;

struct Block {
    int64_t n, first;
    int count;

    // Arrays over a block are filled up to here, so that the last vector is whole.
    int padded() const { return (count + 7) & ~7; }
};

inline int64_t blocks_in(const Tensor& out) { return (out.voxels() + block_voxels - 1) / block_voxels; }

inline Block block_at(const Tensor& out, int64_t n, int64_t index) {
    const int64_t first = index * block_voxels;
    return {n, first, int(least<int64_t>(block_voxels, out.voxels() - first))};
}

template <class Body>
void for_each_block(const Tensor& out, int threads, Body body) {
    const int64_t blocks = blocks_in(out);
    parallel_for(out.batch * blocks, threads,
                 [&](int64_t task) { body(block_at(out, task / blocks, task % blocks)); });
}

// Calls body(z, y, x, at, count) for each piece of a row in a block; `at` is its place in the block.
template <class Body>
ME_INLINE void for_each_run(const Tensor& out, const Block& block, Body body) {
    const int64_t row = block.first / out.size[2];
    int z = int(row / out.size[1]), y = int(row % out.size[1]), x = int(block.first % out.size[2]);
    for (int at = 0; at < block.count; x = 0) {
        const int count = least(out.size[2] - x, block.count - at);
        body(z, y, x, at, count);
        at += count;
        if (++y == out.size[1]) y = 0, ++z;
    }
}

// The first element of a block in one channel of a dense tensor. Voxels follow `stride[2]` apart.
template <class T>
ME_INLINE T* block_start(const Tensor& dense, const Block& block, int64_t c) {
    return dense.channel<T>(block.n, c) + block.first * dense.stride[2];
}

template <class R>
struct alignas(64) Points {
    int whole[3][block_voxels];
    R shift[3][block_voxels];

    ME_INLINE Point<R> operator[](int i) const {
        return {{whole[0][i], whole[1][i], whole[2][i]}, {shift[0][i], shift[1][i], shift[2][i]}};
    }
    void pad(const Block& block) {
        for (int a = 0; a < 3; ++a) {
            for (int i = block.count; i < block.padded(); ++i) whole[a][i] = 0, shift[a][i] = 0;
        }
    }
};

template <class R>
void upsample_run(const Warp& job, int64_t n, int z, int y, int x, int count, int at, Points<R>& points) {
    const Stretch stretch = job.stretch[2];
    const Knots<R> planes = knots_at<R>(job.stretch[0], z), rows = knots_at<R>(job.stretch[1], y);
    // The field is no finer than the output, so a run spans hardly more knots than voxels.
    constexpr int most = block_voxels + 4;
    const int first = knots_at<R>(stretch, x).low;
    const int used = least(knots_at<R>(stretch, x + count - 1).high - first + 1, most);
    R row[most + 1], fraction[block_voxels + 8];
    int64_t low[block_voxels + 8];
    for (int i = 0; i < ((count + 7) & ~7); ++i) {
        const Knots<R> knots = knots_at<R>(stretch, x + i);
        low[i] = clamp(knots.low - first, 0, used - 1);
        fraction[i] = knots.fraction;
    }
    for (int a = 0; a < 3; ++a) {
        const R* component = job.field.channel<R>(n, a);
        for (int k = 0; k < used; ++k) row[k] = between_rows(component, job.field, planes, rows, first + k);
        row[used] = row[used - 1];
        R* shift = points.shift[a] + at;
        int i = 0;
        for (; i + lanes<R> <= count; i += lanes<R>) {
            Vector<R> pair[2];
            load_pairs<true, R>(row, low + i, 1, pair);
            const Vector<R> t = load<R>(fraction + i);
            store_at(shift + i, (1 - t) * pair[0] + t * pair[1]);
        }
        for (; i < count; ++i) shift[i] = mix(row[low[i]], row[low[i] + 1], fraction[i]);
    }
}

template <class R>
ME_OUT_OF_LINE void read_points(const Warp& job, const Block& block, Points<R>& points) {
    const Tensor& field = job.field;
    const bool flat = !job.coarse && field.stride[1] == int64_t(field.size[2]) * field.stride[2] &&
                      field.stride[0] == int64_t(field.size[1]) * field.stride[1];
    const auto read = [&](int64_t offset, int at, int count) {
        with_floating(field.dtype, [&](auto element) {
            for (int a = 0; a < 3; ++a) {
                const auto* from = field.channel<decltype(element)>(block.n, a) + offset;
                widen_run(from, field.stride[2], count, points.shift[a] + at);
            }
        });
    };
    if (flat) read(block.first * field.stride[2], 0, block.count);
    for_each_run(job.out, block, [&](int z, int y, int x, int at, int count) {
        for (int i = 0; i < count; ++i) {
            points.whole[0][at + i] = z, points.whole[1][at + i] = y, points.whole[2][at + i] = x + i;
        }
        if (job.coarse) upsample_run(job, block.n, z, y, x, count, at, points);
        else if (!flat) read(field.offset(z, y, x), at, count);
    });
    points.pad(block);
}

template <class R>
struct alignas(64) Cells {
    int64_t offset[block_voxels];
    int low[3][block_voxels];
    R weight[3][2][block_voxels];
    R outside[block_voxels];

    ME_INLINE Cell<R> operator[](int i) const {
        Cell<R> cell;
        cell.offset = offset[i];
        cell.outside = outside[i];
        ME_UNROLL for (int a = 0; a < 3; ++a) cell.axis[a] = {low[a][i], {weight[a][0][i], weight[a][1][i]}};
        return cell;
    }
};

// Calls `body` with the flag as a type, so that it is a constant in loops that are to be vectorised.
template <class Body>
ME_INLINE void with_flag(bool flag, Body body) {
    flag ? body(std::true_type{}) : body(std::false_type{});
}

template <class R>
ME_OUT_OF_LINE void locate_block(const Points<R>& points, int count, const Tensor x, bool border, Cells<R>& cells) {
    with_flag(border, [&, x, count](auto border) {
        ME_INDEPENDENT for (int i = 0; i < count; ++i) {
            const Cell<R> cell = locate(points[i], x, border);
            cells.offset[i] = cell.offset;
            cells.outside[i] = cell.outside;
            ME_UNROLL for (int a = 0; a < 3; ++a) {
                cells.low[a][i] = cell.axis[a].low;
                cells.weight[a][0][i] = cell.axis[a].weight[0];
                cells.weight[a][1][i] = cell.axis[a].weight[1];
            }
        }
    });
}

struct alignas(64) Picks {
    int64_t offset[block_voxels];
    int state[block_voxels];

    ME_INLINE Pick operator[](int i) const { return {offset[i], state[i]}; }
};

template <class R>
ME_OUT_OF_LINE void pick_block(const Points<R>& points, int count, const Tensor x, bool border, Picks& picks) {
    with_flag(border, [&, x, count](auto border) {
        ME_INDEPENDENT for (int i = 0; i < count; ++i) {
            const Pick one = pick(points[i], x, border);
            picks.offset[i] = one.offset;
            picks.state[i] = one.state;
        }
    });
}

// The corners of a vector of cells.
template <bool adjacent, class R, class T>
ME_INLINE void load_corners(const T* channel, const Tensor& x, const int64_t* offset, Vector<R>* corners) {
    ME_UNROLL for (int k = 0; k < 8; k += 2) {
        load_pairs<adjacent, R>(channel + corner(x, k), offset, x.step(2), corners + k);
    }
}

// The vector loops multiply by zero weights without looking. Where that gives NaN, this has the last word.
template <class T, class R>
ME_OUT_OF_LINE R blend_with_care(const T* channel, const Tensor& x, const Cells<R>& cells, int i) {
    R value;
    blend<1>(channel, x, cells[i], &value);
    return value;
}

// Adds one channel's trilinear samples to `base`. `out` may be `base`.
template <class T, class R>
void blend_block(const T* channel, const Tensor& x, const Cells<R>& cells, int count, const R* base, R* out) {
    with_adjacency<T>(x, [=, &cells](auto adjacent) {
        for (int i = 0; i < count; i += lanes<R>) {
            Vector<R> values[8];
            load_corners<adjacent, R>(channel, x, cells.offset + i, values);
            ME_UNROLL for (int a = 2; a >= 0; --a) {
                const Vector<R> low = load<R>(cells.weight[a][0] + i), high = load<R>(cells.weight[a][1] + i);
                ME_UNROLL for (int k = 0; k < 1 << a; ++k) values[k] = low * values[2 * k] + high * values[2 * k + 1];
            }
            if (!std::is_integral_v<T> && any_nan<R>(values[0])) {
                for (int j = i; j < i + lanes<R>; ++j) out[j] = base[j] + blend_with_care(channel, x, cells, j);
            } else {
                store_at(out + i, values[0] + load<R>(base + i));
            }
        }
    });
}

// Whether to put channels rather than voxels side by side in a vector.
template <class R>
bool across_channels(const Warp& job) {
    return job.x.channels >= lanes<R> && job.x.channel_stride == 1 && job.out.channel_stride == 1;
}

}  // namespace
}  // namespace medengine
