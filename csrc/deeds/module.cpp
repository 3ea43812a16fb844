// Turns Python's arguments into jobs. plugins/medengine_registration/_kernels.pyi describes them.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>

#include "deeds/costs.h"
#include "deeds/tree.h"
#include "deeds/windows.h"

namespace py = pybind11;

namespace medengine {
namespace {

template <class T>
using Dense = py::array_t<T, py::array::c_style>;

void require(bool condition, const char* message) {
    if (!condition) throw py::value_error(message);
}

bool is_shaped(const py::array& array, std::initializer_list<py::ssize_t> shape) {
    return std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim());
}

int nodes_along(int size, int spacing) { return (size - 1) / spacing + 1; }

Dense<int64_t> descriptors(const Dense<float>& padded, const Dense<bool>& known, int reach, float floor, int threads) {
    const int d = known.shape(0), h = known.shape(1), w = known.shape(2), extra = 2 * (reach + 1);
    require(reach > 0 && is_shaped(padded, {d + extra, h + extra, w + extra}), "the image needs a margin of reach + 1");
    Dense<int64_t> words({d, h, w});
    const Describe job = {padded.data(), known.data(), words.mutable_data(), {d, h, w}, reach, floor};
    const py::gil_scoped_release unlocked;
    describe(job, threads);
    return words;
}

Dense<float> costs(const Dense<int64_t>& source, const Dense<int64_t>& target, int spacing, int radius, int step,
                   int threads) {
    const int d = source.shape(0), h = source.shape(1), w = source.shape(2), side = 2 * radius + 1;
    require(is_shaped(target, {d, h, w}), "the descriptors must have one shape");
    require(spacing > 0 && radius > 0 && step > 0, "spacing, radius and step must be positive");
    const int z = nodes_along(d, spacing), y = nodes_along(h, spacing), x = nodes_along(w, spacing);
    Dense<float> out({z * y * x, side, side, side});
    const Costs job = {source.data(), target.data(), out.mutable_data(), {d, h, w}, {z, y, x}, spacing, radius, step};
    const py::gil_scoped_release unlocked;
    fill_costs(job, threads);
    return out;
}

Dense<int32_t> best_labels(Dense<float> costs, const Dense<int32_t>& order, const Dense<int32_t>& parents,
                           const Dense<float>& offsets, float weight) {
    const py::ssize_t nodes = costs.shape(0), side = costs.shape(1);
    require(is_shaped(costs, {nodes, side, side, side}) && is_shaped(order, {nodes}) && is_shaped(parents, {nodes}) &&
                is_shaped(offsets, {nodes, 3}),
            "costs, order, parents and offsets must describe the same nodes");
    require(side > 0 && side <= max_side, "the search radius may be 11 steps at most");
    const auto is_node = [&](int32_t node) { return node >= 0 && node < nodes; };
    for (py::ssize_t i = 0; i < nodes; ++i) {
        require(is_node(order.data()[i]) && (i == 0 || is_node(parents.data()[order.data()[i]])), "this is not a tree");
    }
    Dense<int32_t> labels({nodes, py::ssize_t(3)});
    std::fill_n(labels.mutable_data(), 3 * nodes, side / 2);
    const Tree tree = {costs.mutable_data(), order.data(), parents.data(), offsets.data(),
                       labels.mutable_data(), nodes, int(side), weight};
    const py::gil_scoped_release unlocked;
    solve_tree(tree);
    return labels;
}

void windows(const std::array<uintptr_t, 4>& addresses, const std::array<int, 3>& size, int spacing, float floor,
             int threads, int device, [[maybe_unused]] uintptr_t stream) {
    require(spacing > 0 && size[2] >= window_lanes + 2, "the images are too narrow");
    const auto at = [&](int i) { return reinterpret_cast<float*>(addresses[i]); };
    Windows job = {at(0), at(1), at(2), at(3), {size[0], size[1], size[2]}, {}, spacing, floor};
    for (int a = 0; a < 3; ++a) job.nodes[a] = nodes_along(size[a], spacing);
    const py::gil_scoped_release unlocked;
#ifdef MEDENGINE_CUDA
    if (device >= 0) return match_windows_cuda(job, device, reinterpret_cast<void*>(stream));
#endif
    require(device < 0, "medengine was built without CUDA");
    for_each_task(int64_t(job.nodes[0]) * job.nodes[1], threads, [&](int64_t row) ME_BODY {
        const Windows own = job;
        for (int x = 0; x < own.nodes[2]; ++x) match_window(own, row / own.nodes[1], row % own.nodes[1], x);
    });
}

}  // namespace
}  // namespace medengine

PYBIND11_MODULE(_kernels, module) {
    using namespace medengine;
    module.def("descriptors", descriptors);
    module.def("costs", costs);
    module.def("best_labels", best_labels);
    module.def("windows", windows);
    module.def("limit_simd", [](int level) { chosen_simd = std::min(Simd(level), widest_simd()); });
}
