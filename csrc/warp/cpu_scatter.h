// The gradient of x on the CPU.
#pragma once

#include "warp/cpu_block.h"

namespace medengine {
namespace {

template <class T, class R>
void read_incoming(const Warp& job, const Block& block, int64_t c, R* incoming) {
    widen_run(block_start<T>(job.out, block, c), job.out.stride[2], block.count, incoming);
    for (int i = block.count; i < block.padded(); ++i) incoming[i] = 0;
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
    for (int i = 0; i < lanes<R>; ++i) {
        reach = {std::min<int>(reach.first, low[i]), std::max<int>(reach.end, high[i] + 2)};
    }
    return reach;
}

// What each voxel of a block adds to the two voxels of each of its cell's four rows.
template <class R>
struct alignas(64) Shares {
    R row[4][2 * block_room];
};

template <class R>
ME_OUT_OF_LINE void share_out(const R* incoming, const Cells<R>& cells, int count, Shares<R>& shares) {
    for (int i = 0; i < count; i += lanes<R>) {
        Cell<Vector<R>> cell = {};
        ME_UNROLL for (int k = 0; k < 6; ++k) {
            cell.axis[k / 2].weight[k % 2] = load<R>(cells.weight[k / 2][k % 2] + i);
        }
        const Vector<R> gradient = load<R>(incoming + i);
        ME_UNROLL for (int k = 0; k < 8; k += 2) {
            store_pairs(shares.row[k / 2] + 2 * i, times(cell.weight(k), gradient),
                        times(cell.weight(k + 1), gradient));
        }
    }
}

// Even voxels go first, then odd ones: a load that half overlaps the store before it would have to wait.
template <bool adjacent, class R>
ME_OUT_OF_LINE void add_shares(const Shares<R>& shares, const Cells<R>& cells, int64_t count, R* channel,
                               const Tensor target, const Slab slab, int64_t ahead) {
    using Two = typename VectorOf<R, 2>::type;
    for (int parity = 0; parity < 2; ++parity) {
        for (int64_t i = parity; i < count; i += 2) {
            const int plane = cells.plane[i];
            R* first = channel + cells.offset[i];
            if (i % 8 == 1) prefetch_cell(first, target, ahead);
            ME_UNROLL for (int side = 0; side < 2; ++side) {
                if (!slab.holds(plane + side)) continue;
                ME_UNROLL for (int y = 0; y < 2; ++y) {
                    R* to = first + corner(target, 4 * side + 2 * y);
                    const R* share = shares.row[2 * side + y] + 2 * i;
                    if (adjacent) store_at(to, load_as<Two>(to) + load_as<Two>(share));
                    else to[0] += share[0], to[target.step(2)] += share[1];
                }
            }
        }
    }
}

template <class T, class R>
void scatter_channel(const Warp& job, const Block& block, const Cells<R>& cells, int64_t c,
                     const Tensor& target, Slab slab) {
    alignas(64) R incoming[block_voxels];
    Shares<R> shares;
    read_incoming<T>(job, block, c, incoming);
    share_out(incoming, cells, block.padded(), shares);
    const auto add = target.step(2) == 1 ? add_shares<true, R> : add_shares<false, R>;
    add(shares, cells, block.count, target.channel<R>(block.n, c), target, slab, lead(target, c));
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
        for (int b = 0; b < group.count; ++b) {
            scatter_channel<T>(job, group.blocks[b], cells[b], c, target, slab);
        }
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
    parallel_for(reach.size(), threads, [&](int64_t task) {
        reach[task] = reach_of<R>(job, walk.at(task / blocks, task % blocks));
    });
    parallel_for(target.batch * slabs, threads, [&](int64_t task) {
        const int64_t n = task / slabs, part = task % slabs;
        const Slab slab = {int(planes * part / slabs), int(planes * (part + 1) / slabs)};
        clear_slab<R>(target, n, slab);
        for (int64_t index = 0; index < blocks;) {
            Group group;
            for (; index < blocks && group.count < walk.group; ++index) {
                if (slabs == 1 || slab.meets(reach[n * blocks + index])) {
                    group.blocks[group.count++] = walk.at(n, index);
                }
            }
            scatter_group<T>(job, group, target, slab);
        }
    });
}

}  // namespace
}  // namespace medengine
