// The warp on the CPU.
#pragma once

#include "warp/cpu_block.h"

namespace medengine {
namespace {

template <class T, class R>
void linear_by_voxels(const Warp& job, const Block& block, const Cells<R>& cells, const R* base) {
    const bool direct = std::is_same_v<T, R> && job.out.stride[2] == 1 && block.count == block.padded();
    alignas(64) R values[block_voxels];
    for (int64_t c = 0; c < job.x.channels; ++c) {
        T* out = block_start<T>(job.out, block, c);
        R* target = direct ? reinterpret_cast<R*>(out) : values;
        blend_block(job.x.channel<T>(block.n, c), job.x, cells, block.padded(), base, target);
        if (!direct) narrow_run(values, block.count, out, job.out.stride[2]);
    }
}

template <class T, class R>
void linear_by_channels(const Warp& job, const Block& block, const Cells<R>& cells, const R* base) {
    const Tensor x = job.x;
    const T* volume = x.channel<T>(block.n, 0);
    T* out = block_start<T>(job.out, block, 0);
    for (int i = 0; i < block.count; ++i, out += x.channels) {
        const Cell<R> cell = cells[i];
        const R start = base[i];
        for (int64_t next = 0; next < x.channels; next += lanes<R>) {
            const int64_t c = least(next, x.channels - lanes<R>);  // the last vector may overlap the one before
            Vector<R> sum = {};
            ME_UNROLL for (int k = 0; k < 8; ++k) {
                sum += cell.weight(k) * load<R>(volume + cell.offset + corner(x, k) + c);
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
void linear_block(const Warp& job, const Block& block) {
    Points<R> points;
    Cells<R> cells;
    read_points(job, block, points);
    locate_block(points, block.padded(), job.x, job.border, cells);
    alignas(64) R base[block_voxels];
    const R fill = R(job.fill);
    for (int i = 0; i < block.padded(); ++i) base[i] = padding<T>(cells.outside[i], fill);
    if (across_channels<R>(job)) linear_by_channels<T>(job, block, cells, base);
    else linear_by_voxels<T>(job, block, cells, base);
}

template <class Word>
void copy_picks(const Tensor& x, const Tensor& out, const Block& block, const Picks& picks, const Words words) {
    const int64_t channels = x.channels, stride = out.stride[2];
    const int count = block.count;
    if (channels > 2 && x.channel_stride == 1 && out.channel_stride == 1) {
        const Word* volume = x.channel<Word>(block.n, 0);
        Word* to = block_start<Word>(out, block, 0);
        for (int i = 0; i < count; ++i, to += stride) {
            const Pick one = picks[i];
            ME_INDEPENDENT for (int64_t c = 0; c < channels; ++c) to[c] = one.from(volume + c, words);
        }
        return;
    }
    for (int64_t c = 0; c < channels; ++c) {
        const Word* channel = x.channel<Word>(block.n, c);
        Word* to = block_start<Word>(out, block, c);
        for (int i = 0; i < count; ++i) to[i * stride] = picks[i].from(channel, words);
    }
}

template <class R>
void nearest_block(const Warp& job, const Block& block) {
    Points<R> points;
    Picks picks;
    read_points(job, block, points);
    pick_block(points, block.padded(), job.x, job.border, picks);
    with_word(job.x.dtype, [&](auto word) { copy_picks<decltype(word)>(job.x, job.out, block, picks, job.words); });
}

template <class T, class R = Real<T>>
void cubic_block(const Warp& job, const Block& block) {
    Points<R> points;
    read_points(job, block, points);
    for (int i = 0; i < block.count; ++i) {
        const CubicCell<R> cell = locate_cubic(points[i], job.x, job.border);
        const R base = padding<T>(cell.outside, R(job.fill));
        for (int64_t c = 0; c < job.x.channels; ++c) {
            const R value = base + blend_cubic(job.x.channel<T>(block.n, c), cell);
            block_start<T>(job.out, block, c)[int64_t(i) * job.out.stride[2]] = narrow<T>(value);
        }
    }
}

void forward(const Warp& job, Place place) {
    void (*kernel)(const Warp&, const Block&) = nullptr;
    if (job.mode == Mode::nearest) {
        with_real(job.field.dtype, [&](auto real) { kernel = nearest_block<decltype(real)>; });
    } else {
        with_interpolated(job.x.dtype, [&](auto element) {
            using T = decltype(element);
            kernel = job.mode == Mode::linear ? linear_block<T> : cubic_block<T>;
        });
    }
    prefer_huge_pages(job.out);
    for_each_block(job.out, place.threads, [&](const Block& block) { kernel(job, block); });
}

}  // namespace
}  // namespace medengine
