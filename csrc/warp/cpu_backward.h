// The gradients of the warp on the CPU. They have the same bits for any number of threads.
#pragma once

#include "warp/cpu_block.h"

namespace medengine {
namespace {

template <class R>
struct alignas(64) BlockMoments {
    R corner[8][block_room], total[block_room];
};

template <class T, class R>
void read_incoming(const Warp& job, const Block& block, int64_t c, R* incoming) {
    widen_run(block_start<T>(job.out, block, c), job.out.stride[2], block.count, incoming);
    for (int i = block.count; i < block.padded(); ++i) incoming[i] = 0;
}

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
            ME_UNROLL for (int k = 0; k < 8; ++k) {
                store_at(moments.corner[k] + i, load<R>(moments.corner[k] + i) + gradient * corners[k]);
            }
            store_at(moments.total + i, load<R>(moments.total + i) + gradient);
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
            ME_UNROLL for (int k = 0; k < 8; ++k) sums[k] += gradient * load<R>(cell + corner(x, k) + c);
            total += gradient;
        }
        ME_UNROLL for (int k = 0; k < 8; ++k) moments.corner[k][i] = sum_of<R>(sums[k]);
        moments.total[i] = sum_of<R>(total);
    }
}

template <class R>
ME_OUT_OF_LINE void write_slopes(const Warp& job, const Block& block, const Points<R>& points, const BlockMoments<R>& moments,
                  const Tensor& target) {
    const Tensor x = job.x;
    const Vector<R> fill = Vector<R>{} + R(job.fill);
    alignas(64) R slopes[3][block_room];
    for (int i = 0; i < block.padded(); i += lanes<R>) {
        Moments<Vector<R>> some;
        ME_UNROLL for (int k = 0; k < 8; ++k) some.corner[k] = load<R>(moments.corner[k] + i);
        some.total = load<R>(moments.total + i);
        Vector<R> gradient[3];
        slope(points.vector(i), x, job.border, fill, some, gradient);
        ME_UNROLL for (int a = 0; a < 3; ++a) store_at(slopes[a] + i, gradient[a]);
    }
    for (int a = 0; a < 3; ++a) memcpy(block_start<R>(target, block, a), slopes[a], block.count * sizeof(R));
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
        memset(&moments[b], 0, sizeof moments[b]);
        if (whole) moments_by_channels<T>(job, group.blocks[b], cells[b], whole, moments[b]);
    }
    for (int64_t c = whole; c < job.x.channels; ++c) {
        for (int b = 0; b < group.count; ++b) add_moments_of_channel<T>(job, group.blocks[b], cells[b], c, moments[b]);
    }
    for (int b = 0; b < group.count; ++b) write_slopes(job, group.blocks[b], points[b], moments[b], target);
}

// Planes of x. Each thread owns a slab of the gradient and visits every block that reaches it, in order.
// So no two threads write to one voxel, and no sum depends on how the planes were shared out.
struct Slab {
    int first, end;

    ME_INLINE bool holds(int plane) const { return unsigned(plane - first) < unsigned(end - first); }
    bool meets(Slab other) const { return first < other.end && other.first < end; }
};

template <class R>
Slab reach_of(const Warp& job, const Block& block) {
    Points<R> points;
    read_points(job, block, points);
    using Planes = Int<Vector<R>>;
    const Planes last = Planes{} + (job.x.size[0] - 1);
    Planes low = last, high = {};
    for (int i = 0; i < block.padded(); i += lanes<R>) {
        const Point<Vector<R>> point = points.vector(i);
        const Planes plane = limit(split(point.whole[0], point.shift[0]).index, Planes{}, last);
        low = plane < low ? plane : low;
        high = plane > high ? plane : high;
    }
    Slab reach = {int(last[0]), 0};
    for (int i = 0; i < lanes<R>; ++i) reach = {std::min<int>(reach.first, low[i]), std::max<int>(reach.end, high[i] + 2)};
    return reach;
}

template <class T, class R>
void scatter_channel(const Warp& job, const Block& block, const Cells<R>& cells, int64_t c, const Tensor target,
                     const Slab slab) {
    alignas(64) R incoming[block_voxels];
    read_incoming<T>(job, block, c, incoming);
    R* channel = target.channel<R>(block.n, c);
    for (int i = 0, count = block.count; i < count; ++i) {
        const Cell<R> cell = cells[i];
        const R gradient = incoming[i];
        ME_UNROLL for (int side = 0; side < 2; ++side) {
            if (!slab.holds(cells.plane[i] + side)) continue;
            R* first = channel + cells.offset[i];
            if (__builtin_expect(gradient - gradient == 0, true)) {
                const R plane = gradient * cell.axis[0].weight[side];
                ME_UNROLL for (int k = 0; k < 4; ++k) {
                    const R row = plane * cell.axis[1].weight[k >> 1];
                    first[corner(target, 4 * side + k)] += row * cell.axis[2].weight[k & 1];
                }
            } else {
                ME_UNROLL for (int k = 4 * side; k < 4 * side + 4; ++k) {
                    first[corner(target, k)] += times(cell.weight(k), gradient);
                }
            }
        }
    }
}

template <class T, class R>
void scatter_by_channels(const Warp& job, const Block& block, const Cells<R>& cells, int64_t channels,
                         const Tensor target, const Slab slab) {
    const T* incoming = block_start<T>(job.out, block, 0);
    for (int i = 0; i < block.count; ++i, incoming += target.channels) {
        const Cell<R> cell = cells[i];
        ME_UNROLL for (int k = 0; k < 8; ++k) {
            const R weight = cell.weight(k);
            if (weight == 0 || !slab.holds(cells.plane[i] + (k >> 2))) continue;
            R* to = target.channel<R>(block.n, 0) + cells.offset[i] + corner(target, k);
            for (int64_t c = 0; c < channels; c += lanes<R>) {
                store_at(to + c, load<R>(to + c) + weight * load<R>(incoming + c));
            }
        }
    }
}

template <class R>
void snap_block(Points<R>& points, int count) {
    for (int i = 0; i < count; i += lanes<R>) {
        const Point<Vector<R>> point = snap(points.vector(i));
        ME_UNROLL for (int a = 0; a < 3; ++a) {
            store_at(points.whole[a] + i, IntegerLanes<R>::narrow(point.whole[a]));
            store_at(points.shift[a] + i, point.shift[a]);
        }
    }
}

template <class T, class R = Real<T>>
void scatter_group(const Warp& job, const Group& group, const Tensor& target, Slab slab) {
    Cells<R>* cells = scratch<Cells<R>>();
    const bool across = target.channel_stride == 1 && job.out.channel_stride == 1;
    const int64_t whole = across ? target.channels / lanes<R> * lanes<R> : 0;
    for (int b = 0; b < group.count; ++b) {
        const Block& block = group.blocks[b];
        Points<R> points;
        read_points(job, block, points);
        if (job.mode == Mode::nearest) snap_block(points, block.padded());
        locate_block(points, block.padded(), target, job.border, cells[b]);
        if (whole) scatter_by_channels<T>(job, block, cells[b], whole, target, slab);
    }
    for (int64_t c = whole; c < target.channels; ++c) {
        for (int b = 0; b < group.count; ++b) scatter_channel<T>(job, group.blocks[b], cells[b], c, target, slab);
    }
}

template <class R>
void clear_slab(const Tensor& target, int64_t n, Slab slab) {
    const int64_t plane = int64_t(target.size[1]) * target.size[2] * target.stride[2];
    const int64_t parts = target.stride[2] == 1 ? target.channels : 1;
    for (int64_t c = 0; c < parts; ++c) {
        memset(target.channel<R>(n, c) + slab.first * plane, 0, (slab.end - slab.first) * plane * sizeof(R));
    }
}

template <class T, class R = Real<T>>
void scatter(const Warp& job, const Tensor& target, int threads) {
    const Walk walk(job.out, by_channel(job.out));
    const int64_t blocks = walk.blocks, planes = target.size[0];
    const int64_t slabs = least<int64_t>(threads / std::gcd<int64_t>(threads, target.batch), planes);
    std::vector<Slab> reach(slabs > 1 ? target.batch * blocks : 0);
    parallel_for(reach.size(), threads,
                 [&](int64_t task) { reach[task] = reach_of<R>(job, walk.at(task / blocks, task % blocks)); });
    parallel_for(target.batch * slabs, threads, [&](int64_t task) {
        const int64_t n = task / slabs, part = task % slabs;
        const Slab slab = {int(planes * part / slabs), int(planes * (part + 1) / slabs)};
        clear_slab<R>(target, n, slab);
        for (int64_t index = 0; index < blocks;) {
            Group group;
            for (; index < blocks && group.count < walk.group; ++index) {
                if (slabs == 1 || slab.meets(reach[n * blocks + index])) group.blocks[group.count++] = walk.at(n, index);
            }
            scatter_group<T>(job, group, target, slab);
        }
    });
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
                ME_INDEPENDENT for (int64_t i = 0; i < inner; ++i) sum[i] += share * fine[index * inner + i];
            }
        });
    });
}

}  // namespace
}  // namespace medengine
