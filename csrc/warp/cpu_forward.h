// The warp on the CPU.
#pragma once

#include "warp/cpu_block.h"
#include "warp/cubic.h"

namespace medengine {
namespace {

template <class T, class R>
void linear_by_voxels(const Warp& job, const Block& block, const Cells<R>& cells, int64_t c) {
    const bool direct = std::is_same_v<T, R> && job.out.stride[2] == 1 && block.count == block.padded();
    alignas(64) R values[block_voxels];
    T* out = block_start<T>(job.out, block, c);
    R* target = direct ? reinterpret_cast<R*>(out) : values;
    blend_block(job.x.channel<T>(block.n, c), job.x, cells, block.padded(), cells.outside, target,
                lead(job.x, c));
    if (!direct) narrow_run(values, block.count, out, job.out.stride[2]);
}

template <class T, class R>
void linear_by_channels(const Warp& job, const Block& block, const Cells<R>& cells) {
    const Tensor x = job.x;
    const T* volume = x.channel<T>(block.n, 0);
    T* out = block_start<T>(job.out, block, 0);
    for (int i = 0; i < block.count; ++i, out += x.channels) {
        const Cell<R> cell = cells[i];
        const T* first = volume + cells.offset[i];
        const R start = cells.outside[i];
        const int64_t ahead = cells.offset[least(i + 8, block.count - 1)] - cells.offset[i];
        for (int64_t next = 0; next < x.channels; next += lanes<R>) {
            const int64_t c =
                least(next, x.channels - lanes<R>);  // the last vector may overlap the one before
            prefetch_cell(first, x, ahead + c);
            Vector<R> sum = {};
            ME_UNROLL for (int k = 0; k < 8; ++k) {
                sum += cell.weight(k) * load<R>(first + corner(x, k) + c);
            }
            if (any_nan<R>(sum)) {
                for (int64_t j = c; j < c + lanes<R>; ++j) {
                    out[j] = narrow<T>(start + blend_with_care(volume + j, job.x, cells, i));
                }
            } else {
                store<T, R>(out + c, sum + start);
            }
        }
    }
}

template <class T, class R = Real<T>>
void linear_group(const Warp& job, const Group& group) {
    Cells<R>* cells = scratch<Cells<R>>();
    const Vector<R> fill = Vector<R>{} + R(job.fill);
    for (int b = 0; b < group.count; ++b) {
        locate_field(job, group.blocks[b], cells[b]);
        R* outside = cells[b].outside;  // from here on what the padding adds, no longer its weight
        for (int i = 0; i < group.blocks[b].padded(); i += lanes<R>) {
            store_at(outside + i, padding<T>(load<R>(outside + i), fill));
        }
        if (across_channels<R>(job)) linear_by_channels<T>(job, group.blocks[b], cells[b]);
    }
    if (across_channels<R>(job)) return;
    for (int64_t c = 0; c < job.x.channels; ++c) {
        for (int b = 0; b < group.count; ++b) linear_by_voxels<T>(job, group.blocks[b], cells[b], c);
    }
}

template <class Word>
void copy_picks(const Word* channel, const Picks& picks, int count, const Words words, Word* to,
                int64_t stride, int64_t ahead) {
    for (int64_t i = 0; i < count; ++i) {
        prefetch(channel, picks.offset[i] + ahead);
        to[i * stride] = picked(channel[picks.offset[i]], picks.state[i], words);
    }
}

template <class Word>
void copy_picked_channels(const Warp& job, const Block& block, const Picks& picks) {
    const int64_t channels = job.x.channels;
    const Words words = job.words;
    const Word* volume = job.x.channel<Word>(block.n, 0);
    Word* to = block_start<Word>(job.out, block, 0);
    for (int i = 0, count = block.count; i < count; ++i, to += channels) {
        const Word* from = volume + picks.offset[i];
        const int state = picks.state[i];
        ME_INDEPENDENT for (int64_t c = 0; c < channels; ++c) {
            to[c] = picked(from[c], state, words);
        }
    }
}

template <class Word, class R>
void nearest_group(const Warp& job, const Group& group) {
    Picks* picks = scratch<Picks>();
    for (int b = 0; b < group.count; ++b) {
        Points<R> points;
        read_points(job, group.blocks[b], points);
        pick_block(points, group.blocks[b].padded(), job.x, job.border, picks[b]);
        if (across_channels<R>(job)) copy_picked_channels<Word>(job, group.blocks[b], picks[b]);
    }
    if (across_channels<R>(job)) return;
    for (int64_t c = 0; c < job.x.channels; ++c) {
        for (int b = 0; b < group.count; ++b) {
            const Block& block = group.blocks[b];
            copy_picks(job.x.channel<Word>(block.n, c), picks[b], block.count, job.words,
                       block_start<Word>(job.out, block, c), job.out.stride[2], lead(job.x, c));
        }
    }
}

// Along x, the four voxels of most cubic cells are adjacent and fill a vector.
template <class T, class R>
ME_INLINE R blend_cubic_rows(const T* channel, const CubicCell<R>& cell) {
    using Four = typename VectorOf<R, 4>::type;
    Four sum = {};
    ME_UNROLL for (int z = 0; z < 4; ++z) {
        Four plane = {};
        ME_UNROLL for (int y = 0; y < 4; ++y) {
            const T* row = channel + cell.offset[0][z] + cell.offset[1][y] + cell.offset[2][0];
            plane += cell.weight[1][y] *
                     Four{widen<R>(row[0]), widen<R>(row[1]), widen<R>(row[2]), widen<R>(row[3])};
        }
        sum += cell.weight[0][z] * plane;
    }
    sum *= Four{cell.weight[2][0], cell.weight[2][1], cell.weight[2][2], cell.weight[2][3]};
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

template <class T, class R = Real<T>>
void cubic_block(const Warp& job, const Group& group) {
    const Block& block = group.blocks[0];
    Points<R> points;
    read_points(job, block, points);
    for (int i = 0; i < block.count; ++i) {
        const CubicCell<R> cell = locate_cubic(points[i], job.x, job.border);
        const bool adjacent = job.x.stride[2] == 1 && cell.offset[2][3] - cell.offset[2][0] == 3;
        const R base = padding<T>(cell.outside, R(job.fill));
        for (int64_t c = 0; c < job.x.channels; ++c) {
            const T* channel = job.x.channel<T>(block.n, c);
            R value = adjacent ? blend_cubic_rows(channel, cell) : 0;
            if (!adjacent || value != value) value = blend_cubic(channel, cell);
            block_start<T>(job.out, block, c)[int64_t(i) * job.out.stride[2]] = narrow<T>(base + value);
        }
    }
}

void forward(const Warp& job, Place place) {
    void (*kernel)(const Warp&, const Group&) = nullptr;
    if (job.mode == Mode::nearest) {
        with_moved(job.x.dtype,
                   [&](auto word, auto real) { kernel = nearest_group<decltype(word), decltype(real)>; });
    } else {
        with_interpolated(job.x.dtype, [&](auto element) {
            using T = decltype(element);
            kernel = job.mode == Mode::linear ? linear_group<T> : cubic_block<T>;
        });
    }
    prefer_huge_pages(job.out);
    const bool grouped = by_channel(job.out) && job.mode != Mode::cubic;
    for_each_group(job.out, grouped, place.threads, [&](const Group& group) { kernel(job, group); });
}

}  // namespace
}  // namespace medengine
