// The order in which the CPU visits output voxels.
//
// A warped row crosses many planes of x, so going plane by plane would fetch each line of x several times.
// The walk instead follows a band of rows through all planes, and then takes the next band.
#pragma once

#include "warp/cpu_host.h"

namespace medengine {
namespace {

constexpr int block_voxels = 512;
// Leaves room to write a whole vector at any voxel, and keeps the arrays of a block in different cache sets.
constexpr int block_room = block_voxels + 16;
// With channels first, this many blocks go through one channel before the next channel is read.
constexpr int group_blocks = 16;

// Consecutive voxels of item n.
struct Block {
    int64_t n, first;
    int64_t next;  // the first voxel of the block that usually follows
    int count;

    // Arrays over a block are filled up to here, so that the last vector is whole.
    int padded() const { return (count + 7) & ~7; }
};

struct Group {
    Block blocks[group_blocks];
    int count = 0;
};

struct Walk {
    int64_t sheet;  // voxels in a plane; small planes are walked as one sheet
    int64_t sheets, per_sheet, per_band, blocks;
    int group;

    Walk(const Tensor& out, bool by_channel) : group(by_channel ? group_blocks : 1) {
        const int64_t plane = int64_t(out.size[1]) * out.size[2], rows = by_channel ? 8 : 32;
        sheet = plane >= 4 * block_voxels ? plane : out.voxels();
        sheets = out.voxels() / sheet;
        per_sheet = (sheet + block_voxels - 1) / block_voxels;
        per_band = (rows * out.size[2] + block_voxels - 1) / block_voxels;
        blocks = sheets * per_sheet;
    }

    Block at(int64_t n, int64_t index) const {
        const int64_t start = index / (sheets * per_band) * per_band, within = index - start * sheets;
        const int64_t width = least(per_band, per_sheet - start),
                      first = (start + within % width) * block_voxels;
        const int64_t plane = within / width * sheet;
        const int64_t next = (within + 1) % width ? first + block_voxels : sheet + start * block_voxels;
        return {n, plane + first, plane + next, int(least<int64_t>(block_voxels, sheet - first))};
    }
};

template <class Body>
void for_each_group(const Tensor& out, bool by_channel, int threads, Body body) {
    const Walk walk(out, by_channel);
    const int64_t size = clamp<int64_t>(out.batch * walk.blocks / threads, 1, walk.group);
    const int64_t groups = (walk.blocks + size - 1) / size;
    parallel_for(out.batch * groups, threads, [&](int64_t task) {
        Group group;
        const int64_t n = task / groups, first = task % groups * size;
        for (int64_t index = first; index < least(first + size, walk.blocks); ++index) {
            group.blocks[group.count++] = walk.at(n, index);
        }
        body(group);
    });
}

template <class Body>
void for_each_block(const Tensor& out, int threads, Body body) {
    for_each_group(out, false, threads, [&](const Group& group) { body(group.blocks[0]); });
}

// One T for each block of a group. Together they are too large for the stack of a thread.
template <class T>
T* scratch() {
    static thread_local const std::unique_ptr<T[]> memory(new T[group_blocks]());
    return memory.get();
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

}  // namespace
}  // namespace medengine
