// The exact minimum over a tree of  sum_i costs_i(l_i) + weight * |(offset_i + l_i) - (offset_parent + l_parent)|^2.
#pragma once

#include <cmath>
#include <cstring>
#include <vector>

#include "deeds/cpu.h"

namespace medengine {

// `order` starts at the root and has each node after its parent. `offsets` (nodes, 3) are in label steps.
// `costs` (nodes, L, L, L), none negative, is used up. `labels` (nodes, 3) run from 0 to L - 1.
struct Tree {
    float* costs;
    const int32_t *order, *parents;
    const float* offsets;
    int32_t* labels;
    int64_t nodes;
    int side;
    float weight;
};

constexpr int tree_lanes = 8, max_side = 24;
using Lanes = float __attribute__((vector_size(tree_lanes * sizeof(float))));

// The squared-distance transform along the first axis, which becomes the last. It writes past the end of `out`,
// by less than `tree_lanes`. At these sizes trying every label in SIMD beats the linear-time envelope.
template <int Chunks>
ME_INLINE void transform_axis(const float* in, float* out, int side, float offset, float weight) {
    Lanes penalties[max_side][Chunks];
    for (int from = 0; from < side; ++from) {
        for (int chunk = 0; chunk < Chunks; ++chunk) {
            const Lanes apart = offset + float(from - chunk * tree_lanes) - Lanes{0, 1, 2, 3, 4, 5, 6, 7};
            penalties[from][chunk] = weight * apart * apart;
        }
    }
    const int rest = side * side;
    for (int line = 0; line < rest; ++line) {
        Lanes best[Chunks];
        ME_UNROLL for (int chunk = 0; chunk < Chunks; ++chunk) best[chunk] = penalties[0][chunk] + in[line];
        for (int from = 1; from < side; ++from) {
            ME_UNROLL for (int chunk = 0; chunk < Chunks; ++chunk) {
                const Lanes cost = penalties[from][chunk] + in[from * rest + line];
                best[chunk] = cost < best[chunk] ? cost : best[chunk];
            }
        }
        ME_UNROLL for (int chunk = 0; chunk < Chunks; ++chunk) {
            const Lanes found = best[chunk];
            memcpy(out + line * side + chunk * tree_lanes, &found, sizeof found);
        }
    }
}

// Adds a node's message to its parent's costs. `work` has room for two padded cubes.
ME_INLINE void pass_up(const Tree& tree, int64_t node, float* work) {
    const int64_t count = tree.side * tree.side * tree.side, parent = tree.parents[node];
    float *in = work, *out = work + count + tree_lanes;
    std::copy_n(tree.costs + node * count, count, in);
    for (int a = 0; a < 3; ++a) {
        const float offset = tree.offsets[3 * node + a] - tree.offsets[3 * parent + a];
        if (tree.side <= tree_lanes) transform_axis<1>(in, out, tree.side, offset, tree.weight);
        else if (tree.side <= 2 * tree_lanes) transform_axis<2>(in, out, tree.side, offset, tree.weight);
        else transform_axis<3>(in, out, tree.side, offset, tree.weight);
        std::swap(in, out);
    }
    float least = INFINITY;
#pragma omp simd reduction(min : least)
    for (int64_t l = 0; l < count; ++l) least = in[l] < least ? in[l] : least;
    for (int64_t l = 0; l < count; ++l) tree.costs[parent * count + l] += in[l] - least;
}

// The best label of a node, given its parent's. The root is pulled just enough to settle ties at rest.
ME_INLINE void choose(const Tree& tree, int64_t node, bool root) {
    const int side = tree.side;
    const int64_t parent = tree.parents[node];
    const float weight = root ? 1e-4f : tree.weight;
    float wanted[3], best = INFINITY;
    for (int a = 0; a < 3; ++a) {
        wanted[a] = root ? side / 2 : tree.labels[3 * parent + a] + tree.offsets[3 * parent + a] - tree.offsets[3 * node + a];
    }
    const auto penalty = [&](int a, int label) ME_BODY { return weight * (label - wanted[a]) * (label - wanted[a]); };
    const float* costs = tree.costs + node * side * side * side;
    int32_t* label = tree.labels + 3 * node;
    for (int z = 0; z < side; ++z) {
        for (int y = 0; y < side; ++y, costs += side) {
            const float across = penalty(0, z) + penalty(1, y);
            for (int x = 0; x < side && across < best; ++x) {
                const float cost = costs[x] + across + penalty(2, x);
                if (cost < best) best = cost, label[0] = z, label[1] = y, label[2] = x;
            }
        }
    }
}

inline void solve_tree(const Tree& tree) {
    std::vector<float> work(2 * (tree.side * tree.side * tree.side + tree_lanes));
    for_each_task(1, 1, [&](int64_t) ME_BODY {
        for (int64_t i = tree.nodes - 1; i > 0; --i) pass_up(tree, tree.order[i], work.data());
        for (int64_t i = 0; i < tree.nodes; ++i) choose(tree, tree.order[i], i == 0);
    });
}

}  // namespace medengine
