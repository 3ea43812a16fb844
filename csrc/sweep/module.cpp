#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <stdexcept>

#include "sweep/filter.h"
#include "sweep/section.h"

namespace py = pybind11;
using namespace pybind11::literals;
using Shape = std::array<int, 3>;

namespace {

// The arguments are addresses of contiguous arrays, so that one call serves numpy and CUDA tensors.
void run(uintptr_t field, Shape field_shape, uintptr_t ostia, Shape ostia_shape, uintptr_t planes,
         uintptr_t sections, int count, float step, float reach, int threads, int device, uintptr_t stream) {
  if (!(step > 0.f && reach / step < 1e6f) || threads < 1) throw std::invalid_argument("bad step, reach or threads");
  sweep::Job job{{reinterpret_cast<const float*>(field), {field_shape[0], field_shape[1], field_shape[2]}},
                 {reinterpret_cast<const uint8_t*>(ostia), {ostia_shape[0], ostia_shape[1], ostia_shape[2]}},
                 reinterpret_cast<const sweep::Plane*>(planes),
                 reinterpret_cast<sweep::Section*>(sections),
                 count,
                 step,
                 reach,
                 {}};
  for (int ray = 0; ray < sweep::kRays; ++ray)
    job.headings[ray] = {std::cos(ray * sweep::kRayAngle), std::sin(ray * sweep::kRayAngle)};
  if (device < 0) return sweep::run_cpu(job, threads);
#ifdef MEDENGINE_CUDA
  sweep::run_cuda(job, device, stream);
#else
  throw std::runtime_error("the sweep was built without CUDA");
#endif
}

void filter(py::array_t<float, py::array::c_style> volume, const std::vector<std::vector<float>>& kernels,
            int threads) {
  if (volume.ndim() != 3 || kernels.size() != 3 || threads < 1)
    throw std::invalid_argument("filter takes a 3D volume, three kernels and at least one thread");
  for (const auto& kernel : kernels)
    if (kernel.size() % 2 == 0) throw std::invalid_argument("a kernel's length must be odd");
  if (volume.size() == 0) return;
  const int size[3] = {int(volume.shape(0)), int(volume.shape(1)), int(volume.shape(2))};
  float* data = volume.mutable_data();
  py::gil_scoped_release release;
  sweep::filter(data, size, kernels, threads);
}

}  // namespace

PYBIND11_MODULE(sweep, module) {
  module.attr("RAYS") = sweep::kRays;
  module.attr("SECTION_FLOATS") = sizeof(sweep::Section) / sizeof(float);
  module.def("run", &run, "field"_a, "field_shape"_a, "ostia"_a, "ostia_shape"_a, "planes"_a, "sections"_a,
             "count"_a, "step"_a, "reach"_a, "threads"_a, "device"_a, "stream"_a,
             py::call_guard<py::gil_scoped_release>());
  module.def("filter", &filter, "volume"_a.noconvert(), "kernels"_a, "threads"_a);
}
