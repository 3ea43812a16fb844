// The gradients of the warp on the CPU. They have the same bits for any number of threads.
#pragma once

#include "warp/cpu_block.h"

namespace medengine {
namespace {

template <class R>
struct alignas(64) BlockMoments {
    R corner[8][block_voxels], total[block_voxels];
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
    with_adjacency<T>(job.x, [&, channel, x = job.x, count = block.padded()](auto adjacent) {
        for (int i = 0; i < count; i += lanes<R>) {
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
void write_slopes(const Warp& job, const Block& block, const Points<R>& points, const BlockMoments<R>& moments,
                  const Tensor& target) {
    R* out[3];
    for (int a = 0; a < 3; ++a) out[a] = block_start<R>(target, block, a);
    with_flag(job.border, [&, x = job.x, fill = R(job.fill), count = block.count](auto border) {
        ME_INDEPENDENT for (int i = 0; i < count; ++i) {
            Moments<R> one;
            ME_UNROLL for (int k = 0; k < 8; ++k) one.corner[k] = moments.corner[k][i];
            one.total = moments.total[i];
            R gradient[3];
            slope(points[i], x, border, fill, one, gradient);
            ME_UNROLL for (int a = 0; a < 3; ++a) out[a][i] = gradient[a];
        }
    });
}

template <class T, class R = Real<T>>
void field_gradient_block(const Warp& job, const Block& block, const Tensor& target) {
    Points<R> points;
    Cells<R> cells;
    BlockMoments<R> moments = {};
    read_points(job, block, points);
    locate_block(points, block.padded(), job.x, job.border, cells);
    const int64_t whole = across_channels<R>(job) ? job.x.channels / lanes<R> * lanes<R> : 0;
    if (whole) moments_by_channels<T>(job, block, cells, whole, moments);
    for (int64_t c = whole; c < job.x.channels; ++c) add_moments_of_channel<T>(job, block, cells, c, moments);
    write_slopes(job, block, points, moments, target);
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
    const int last = job.x.size[0] - 1;
    int low = last, high = 0;
    for (int i = 0; i < block.count; ++i) {
        const int plane = clamp(split(points.whole[0][i], points.shift[0][i]).index, 0, last);
        low = plane < low ? plane : low;
        high = plane > high ? plane : high;
    }
    return {low, high + 2};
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
            if (!slab.holds(cell.axis[0].low + side)) continue;
            R* first = channel + cell.offset;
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
            if (weight == 0 || !slab.holds(cell.axis[0].low + (k >> 2))) continue;
            R* to = target.channel<R>(block.n, 0) + cell.offset + corner(target, k);
            for (int64_t c = 0; c < channels; c += lanes<R>) {
                store_at(to + c, load<R>(to + c) + weight * load<R>(incoming + c));
            }
        }
    }
}

// Moves each point onto the voxel that the forward pass picked, which makes the scatter that of nearest.
template <class R>
void read_snapped_points(const Warp& job, const Block& block, Points<R>& snapped) {
    with_real(job.field.dtype, [&](auto real) {
        Points<decltype(real)> points;
        read_points(job, block, points);
        for (int a = 0; a < 3; ++a) {
            for (int i = 0; i < block.padded(); ++i) {
                const auto shift = points.shift[a][i];
                snapped.whole[a][i] = nearest_index(points.whole[a][i], shift);
                snapped.shift[a][i] = shift != shift ? R(shift) : R(0);
            }
        }
    });
}

template <class T, class R = Real<T>>
void scatter_block(const Warp& job, const Block& block, const Tensor& target, Slab slab) {
    Points<R> points;
    Cells<R> cells;
    job.mode == Mode::nearest ? read_snapped_points(job, block, points) : read_points(job, block, points);
    locate_block(points, block.padded(), target, job.border, cells);
    const bool across = target.channel_stride == 1 && job.out.channel_stride == 1;
    const int64_t whole = across ? target.channels / lanes<R> * lanes<R> : 0;
    if (whole) scatter_by_channels<T>(job, block, cells, whole, target, slab);
    for (int64_t c = whole; c < target.channels; ++c) scatter_channel<T>(job, block, cells, c, target, slab);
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
    const int64_t blocks = blocks_in(job.out), planes = target.size[0];
    const int64_t slabs = least<int64_t>(threads / std::gcd<int64_t>(threads, target.batch), planes);
    std::vector<Slab> reach(slabs > 1 ? target.batch * blocks : 0);
    if (slabs > 1) {
        with_real(job.mode == Mode::nearest ? job.field.dtype : job.x.dtype, [&](auto real) {
            for_each_block(job.out, threads, [&](const Block& block) {
                reach[block.n * blocks + block.first / block_voxels] = reach_of<decltype(real)>(job, block);
            });
        });
    }
    parallel_for(target.batch * slabs, threads, [&](int64_t task) {
        const int64_t n = task / slabs, part = task % slabs;
        const Slab slab = {int(planes * part / slabs), int(planes * (part + 1) / slabs)};
        clear_slab<R>(target, n, slab);
        for (int64_t index = 0; index < blocks; ++index) {
            if (slabs > 1 && !slab.meets(reach[n * blocks + index])) continue;
            scatter_block<T>(job, block_at(job.out, n, index), target, slab);
        }
    });
}

void backward(const Warp& job, const Gradients& gradients, Place place) {
    with_interpolated(job.x.dtype, [&](auto element) {
        using T = decltype(element);
        if (gradients.field.data) {
            prefer_huge_pages(gradients.field);
            for_each_block(job.out, place.threads,
                           [&](const Block& block) { field_gradient_block<T>(job, block, gradients.field); });
        }
        if constexpr (!std::is_integral_v<T>) {
            if (gradients.x.data) {
                prefer_huge_pages(gradients.x);
                scatter<T>(job, gradients.x, place.threads);
            }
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
