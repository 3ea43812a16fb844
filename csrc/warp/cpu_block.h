// The CPU works on blocks of consecutive output voxels. It locates a block once, a vector of voxels at a
// time, and then reads every channel through it.
#pragma once

#include "warp/cpu_lanes.h"
#include "warp/cpu_walk.h"

namespace medengine {
namespace {

constexpr int lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};

// Asks for memory that will be needed soon. The address need not be valid.
template <class T>
ME_INLINE void prefetch(const T* near, int64_t elements) {
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(near) + elements * sizeof(T)));
}

// Where the three components of a dense field begin for the block after this one.
struct Upcoming {
    const char* start = nullptr;
    int64_t component_bytes = 0, voxel_bytes = 0;
};

template <class R>
struct alignas(64) Points {
    int whole[3][block_room];
    R shift[3][block_room];
    Upcoming upcoming;

    ME_INLINE Point<R> operator[](int i) const {
        return {{whole[0][i], whole[1][i], whole[2][i]}, {shift[0][i], shift[1][i], shift[2][i]}};
    }
    // Also fetches a little of the next block's field, so that reading it overlaps with this block's work.
    ME_INLINE Point<Vector<R>> vector(int i) const {
        Point<Vector<R>> point;
        ME_UNROLL for (int a = 0; a < 3; ++a) {
            point.whole[a] = IntegerLanes<R>::widen(load_as<Indices<R>>(whole[a] + i));
            point.shift[a] = load<R>(shift[a] + i);
            if (upcoming.start) {
                prefetch(upcoming.start, a * upcoming.component_bytes + i * upcoming.voxel_bytes);
            }
        }
        return point;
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
    points.upcoming = {};
    if (flat) read(block.first * field.stride[2], 0, block.count);
    if (flat && block.next < job.out.voxels()) {
        with_word(field.dtype, [&](auto word) {
            const int64_t bytes = sizeof word;
            const auto* start = field.channel<decltype(word)>(block.n, 0) + block.next * field.stride[2];
            points.upcoming = {reinterpret_cast<const char*>(start), field.channel_stride * bytes,
                               field.stride[2] * bytes};
        });
    }
    for_each_run(job.out, block, [&](int z, int y, int x, int at, int count) {
        for (int i = 0; i < count; i += lanes<float>) {
            store_at(points.whole[0] + at + i, Indices<float>{} + z);
            store_at(points.whole[1] + at + i, Indices<float>{} + y);
            store_at(points.whole[2] + at + i, load_as<Indices<float>>(lane_numbers) + (x + i));
        }
        if (job.coarse) upsample_run(job, block.n, z, y, x, count, at, points);
        else if (!flat) read(field.offset(z, y, x), at, count);
    });
    points.pad(block);
}

template <class R>
struct alignas(64) Cells {
    int64_t offset[block_room];
    int plane[block_room];
    R weight[3][2][block_room];
    R outside[block_room];

    // For its weights alone.
    ME_INLINE Cell<R> operator[](int i) const {
        Cell<R> cell = {};
        ME_UNROLL for (int a = 0; a < 3; ++a) {
            cell.axis[a] = {0, {weight[a][0][i], weight[a][1][i]}};
        }
        return cell;
    }
};

template <class R>
ME_OUT_OF_LINE void locate_block(const Points<R>& points, int count, const Tensor x, bool border,
                                 Cells<R>& cells) {
    for (int i = 0; i < count; i += lanes<R>) {
        const Cell<Vector<R>> cell = locate(points.vector(i), x, border);
        const Int<Vector<R>> low[3] = {cell.axis[0].low, cell.axis[1].low, cell.axis[2].low};
        store_offsets<R>(cells.offset + i, x, low);
        store_at(cells.plane + i, IntegerLanes<R>::narrow(low[0]));
        store_at(cells.outside + i, cell.outside);
        ME_UNROLL for (int k = 0; k < 6; ++k) {
            store_at(cells.weight[k / 2][k % 2] + i, cell.axis[k / 2].weight[k % 2]);
        }
    }
}

template <class R>
void locate_field(const Warp& job, const Block& block, Cells<R>& cells) {
    Points<R> points;
    read_points(job, block, points);
    locate_block(points, block.padded(), job.x, job.border, cells);
}

struct alignas(64) Picks {
    int64_t offset[block_room];
    int state[block_room];
};

template <class R>
ME_OUT_OF_LINE void pick_block(const Points<R>& points, int count, const Tensor x, bool border,
                               Picks& picks) {
    for (int i = 0; i < count; i += lanes<R>) {
        const Pick<Vector<R>> nearest = pick(points.vector(i), x, border);
        store_offsets<R>(picks.offset + i, x, nearest.index);
        store_at(picks.state + i, IntegerLanes<R>::narrow(nearest.state));
    }
}

// From an element that a block uses in channel c to the one likely to be used after it: in the next channel,
// or else in the first channel of the next block. The processor's own guesses fail on a warped walk.
inline int64_t lead(const Tensor& tensor, int64_t c) {
    if (c + 1 < tensor.channels) return tensor.channel_stride;
    return int64_t(block_voxels) * tensor.stride[2] - c * tensor.channel_stride;
}

template <class T>
ME_INLINE void prefetch_cell(const T* channel, const Tensor& x, int64_t offset) {
    ME_UNROLL for (int k = 0; k < 8; k += 2) {
        prefetch(channel, offset + corner(x, k));
    }
    if (x.channels == 1) prefetch(channel, offset + 3 * int64_t(x.stride[0]));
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
    blend<1>(channel + cells.offset[i], x, cells[i], &value);
    return value;
}

// Adds one channel's trilinear samples to `base`. `out` may be `base`.
template <class T, class R>
void blend_block(const T* channel, const Tensor& x, const Cells<R>& cells, int count, const R* base, R* out,
                 int64_t ahead) {
    with_adjacency<T>(x, [=, &cells](auto adjacent) {
        for (int i = 0; i < count; i += lanes<R>) {
            prefetch_cell(channel, x, cells.offset[i + lanes<R> / 2] + ahead);
            Vector<R> values[8];
            load_corners<adjacent, R>(channel, x, cells.offset + i, values);
            ME_UNROLL for (int a = 2; a >= 0; --a) {
                const Vector<R> low = load<R>(cells.weight[a][0] + i), high = load<R>(cells.weight[a][1] + i);
                const int left = 1 << a;
                ME_UNROLL for (int k = 0; k < left; ++k) {
                    values[k] = low * values[2 * k] + high * values[2 * k + 1];
                }
            }
            if (!std::is_integral_v<T> && any_nan<R>(values[0])) {
                for (int j = i; j < i + lanes<R>; ++j) {
                    out[j] = base[j] + blend_with_care(channel, x, cells, j);
                }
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

// Whether blocks are taken one channel at a time, each channel in its own part of memory.
inline bool by_channel(const Tensor& dense) { return dense.channels > 1 && dense.channel_stride != 1; }

}  // namespace
}  // namespace medengine
