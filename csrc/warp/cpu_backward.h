// The gradients of the warp on the CPU. They have the same bits for any number of threads.
#pragma once

#include "warp/cpu_scatter.h"

namespace medengine {
namespace {

template <class R>
struct alignas(64) BlockMoments {
    R corner[8][block_room], total[block_room];
};

template <class T, class R>
void add_moments_of_channel(const Warp& job, const Block& block, const Cells<R>& cells, int64_t c,
                            BlockMoments<R>& moments) {
    alignas(64) R incoming[block_voxels];
    read_incoming<T>(job, block, c, incoming);
    const T* channel = job.x.channel<T>(block.n, c);
    const int64_t ahead = lead(job.x, c);
    with_adjacency<T>(job.x, [&, channel, ahead, x = job.x, count = block.padded()](auto adjacent) {
        for (int i = 0; i < count; i += lanes<R>) {
            prefetch_cell(channel, x, cells.offset[i + lanes<R> / 2] + ahead);
            Vector<R> corners[8];
            load_corners<adjacent, R>(channel, x, cells.offset + i, corners);
            const Vector<R> gradient = load<R>(incoming + i);
            const auto so_far = [&](const R* sums) { return c == 0 ? Vector<R>{} : load<R>(sums + i); };
            ME_UNROLL for (int k = 0; k < 8; ++k) {
                store_at(moments.corner[k] + i, so_far(moments.corner[k]) + gradient * corners[k]);
            }
            store_at(moments.total + i, so_far(moments.total) + gradient);
        }
    });
}

// The moments of the first `channels`, a whole number of vectors.
template <class T, class R>
void moments_by_channels(const Warp& job, const Block& block, const Cells<R>& cells, int64_t channels,
                         BlockMoments<R>& moments) {
    const Tensor x = job.x;
    const T* incoming = block_start<T>(job.out, block, 0);
    for (int i = 0; i < block.count; ++i, incoming += x.channels) {
        const T* cell = x.channel<T>(block.n, 0) + cells.offset[i];
        Vector<R> sums[8] = {}, total = {};
        for (int64_t c = 0; c < channels; c += lanes<R>) {
            const Vector<R> gradient = load<R>(incoming + c);
            ME_UNROLL for (int k = 0; k < 8; ++k) {
                sums[k] += gradient * load<R>(cell + corner(x, k) + c);
            }
            total += gradient;
        }
        ME_UNROLL for (int k = 0; k < 8; ++k) {
            moments.corner[k][i] = sum_of<R>(sums[k]);
        }
        moments.total[i] = sum_of<R>(total);
    }
}

template <class R>
ME_OUT_OF_LINE void write_slopes(const Warp& job, const Block& block, const Points<R>& points,
                                 const BlockMoments<R>& moments, const Tensor& target) {
    const Tensor x = job.x;
    const Vector<R> fill = Vector<R>{} + R(job.fill);
    R* to[3];
    for (int a = 0; a < 3; ++a) to[a] = block_start<R>(target, block, a);
    for (int i = 0, count = block.count; i < count; i += lanes<R>) {
        Moments<Vector<R>> some;
        ME_UNROLL for (int k = 0; k < 8; ++k) {
            some.corner[k] = load<R>(moments.corner[k] + i);
        }
        some.total = load<R>(moments.total + i);
        Vector<R> gradient[3];
        slope(points.vector(i), x, job.border, fill, some, gradient);
        ME_UNROLL for (int a = 0; a < 3; ++a) {
            if (i + lanes<R> <= count) store_at(to[a] + i, gradient[a]);
            else
                for (int j = i; j < count; ++j) to[a][j] = gradient[a][j - i];
        }
    }
}

template <class T, class R = Real<T>>
void field_gradient_group(const Warp& job, const Group& group, const Tensor& target) {
    Points<R>* points = scratch<Points<R>>();
    Cells<R>* cells = scratch<Cells<R>>();
    BlockMoments<R>* moments = scratch<BlockMoments<R>>();
    const int64_t whole = across_channels<R>(job) ? job.x.channels / lanes<R> * lanes<R> : 0;
    for (int b = 0; b < group.count; ++b) {
        read_points(job, group.blocks[b], points[b]);
        locate_block(points[b], group.blocks[b].padded(), job.x, job.border, cells[b]);
        if (whole) moments_by_channels<T>(job, group.blocks[b], cells[b], whole, moments[b]);
    }
    for (int64_t c = whole; c < job.x.channels; ++c) {
        for (int b = 0; b < group.count; ++b) {
            add_moments_of_channel<T>(job, group.blocks[b], cells[b], c, moments[b]);
        }
    }
    for (int b = 0; b < group.count; ++b) write_slopes(job, group.blocks[b], points[b], moments[b], target);
}

void backward(const Warp& job, const Gradients& gradients, Place place) {
    with_floating(job.x.dtype, [&](auto element) {
        using T = decltype(element);
        if (gradients.field.data) {
            prefer_huge_pages(gradients.field);
            for_each_group(job.out, by_channel(job.out), place.threads,
                           [&](const Group& group) { field_gradient_group<T>(job, group, gradients.field); });
        }
        if (gradients.x.data) {
            prefer_huge_pages(gradients.x);
            scatter<T>(job, gradients.x, place.threads);
        }
    });
}

void shrink(const Shrink& job, Place place) {
    with_real(job.dtype, [&](auto real) {
        using R = decltype(real);
        const int64_t inner = job.inner, knots = job.stretch.knots;
        parallel_for(job.outer * knots, place.threads, [&](int64_t task) {
            const int knot = int(task % knots);
            const R* fine = static_cast<const R*>(job.fine) + task / knots * job.size * inner;
            R* sum = static_cast<R*>(job.coarse) + task * inner;
            std::fill_n(sum, inner, R(0));
            const Span span = span_of(job, knot);
            for (int index = span.first; index < span.end; ++index) {
                const R share = share_of<R>(job.stretch, knot, index);
                if (share == 0) continue;
                ME_INDEPENDENT for (int64_t i = 0; i < inner; ++i) {
                    sum[i] += share * fine[index * inner + i];
                }
            }
        });
    });
}

}  // namespace
}  // namespace medengine
