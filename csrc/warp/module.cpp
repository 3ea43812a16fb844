// Turns Python's arguments into jobs. medengine/_native/warp.pyi describes them.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <optional>
#include <string>
#include <tuple>

#ifdef _OPENMP
#include <omp.h>
#include <unistd.h>
#endif

#include "warp/jobs.h"

namespace py = pybind11;

namespace medengine {
namespace {

using Five = std::array<int64_t, 5>;
using View = std::tuple<uintptr_t, int, Five, Five>;
using Sampling = std::tuple<int, bool, double, bool>;
using Where = std::tuple<int, int, uintptr_t>;

#ifdef MEDENGINE_CUDA
constexpr bool has_cuda = true;
#else
constexpr bool has_cuda = false;
#endif

bool has_avx2() {
#ifdef MEDENGINE_AVX2
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
#else
    return false;
#endif
}

bool use_avx2 = has_avx2();

Kernels kernels_for(const Place& place) {
    if (place.device >= 0) {
#ifdef MEDENGINE_CUDA
        return cuda_kernels();
#else
        throw std::runtime_error("medengine was built without CUDA");
#endif
    }
#ifdef MEDENGINE_AVX2
    if (use_avx2) return avx2_kernels();
#endif
    return portable_kernels();
}

// Small jobs get fewer threads: waking one costs about as much as this many elements.
constexpr int64_t elements_per_thread = 8192;

int threads_for([[maybe_unused]] int asked, [[maybe_unused]] int64_t elements) {
#ifdef _OPENMP
    const int threads =
        int(clamp<int64_t>(elements / elements_per_thread, 1, asked ? asked : omp_get_max_threads()));
    if (threads == 1) return 1;
    // A forked child would wait for ever for the threads that its parent started.
    static const pid_t starter = getpid();
    return starter == getpid() ? threads : 1;
#else
    return 1;
#endif
}

Place place_of(const Where& where, int64_t elements) {
    const auto [threads, device, stream] = where;
    return {device < 0 ? threads_for(threads, elements) : 1, device, reinterpret_cast<void*>(stream)};
}

int64_t elements_of(const Tensor& tensor) { return tensor.batch * tensor.channels * tensor.voxels(); }

Tensor tensor_of(const View& view) {
    const auto& [address, dtype, shape, strides] = view;
    Tensor tensor = {
        reinterpret_cast<void*>(address), Dtype(dtype), shape[0], shape[1], strides[0], strides[1], {}, {}};
    constexpr int64_t most = std::numeric_limits<int>::max();
    for (int a = 0; a < 3; ++a) {
        const int64_t size = shape[2 + a], stride = strides[2 + a];
        const bool far = std::abs(stride) > most;
        if (size > 1'000'000'000 || (far && size > 1) || shape[3] * shape[4] > most) {
            throw py::value_error("an axis may have up to 10^9 voxels, and a plane up to 2^31 - 1 elements");
        }
        tensor.size[a] = int(size);
        tensor.stride[a] = far ? 0 : int(stride);
    }
    return tensor;
}

// The stride of an axis of size 1 is arbitrary, but kernels step through a dense tensor by the one along x.
Tensor dense_of(const View& view) {
    Tensor tensor = tensor_of(view);
    const bool channels_last = tensor.channels > 1 && tensor.channel_stride == 1;
    tensor.stride[2] = channels_last ? int(tensor.channels) : 1;
    return tensor;
}

Words words_of(Dtype dtype, double fill) {
    if (dtype > Dtype::bfloat16) return {uint64_t(int64_t(fill)), uint64_t(int64_t(fill))};
    Words words = {};
    with_floating(dtype, [&](auto element) {
        using T = decltype(element);
        using Word = std::conditional_t<sizeof(T) == 2, uint16_t,
                                        std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;
        words = {same_bits<Word>(narrow<T>(fill)),
                 same_bits<Word>(narrow<T>(std::numeric_limits<double>::quiet_NaN()))};
    });
    return words;
}

// Places the knots as torch.nn.functional.interpolate does.
Stretch stretch_of(int knots, int size, bool align_corners) {
    if (align_corners) return {size > 1 ? double(knots - 1) / (size - 1) : 0.0, 0.0, knots};
    const double scale = double(knots) / size;
    return {scale, (scale - 1) / 2, knots};
}

Warp warp_of(const View& x, const View& field, const View& out, const Sampling& sampling) {
    const auto [mode, border, fill, align_corners] = sampling;
    Warp job = {tensor_of(x), tensor_of(field), dense_of(out), Mode(mode), border, false, fill, {}, {}};
    job.words = words_of(job.x.dtype, fill);
    for (int a = 0; a < 3; ++a) {
        job.coarse |= job.field.size[a] != job.out.size[a];
        job.stretch[a] = stretch_of(job.field.size[a], job.out.size[a], align_corners);
    }
    return job;
}

void forward(const View& x, const View& field, const View& out, const Sampling& sampling,
             const Where& where) {
    const Warp job = warp_of(x, field, out, sampling);
    const Place place = place_of(where, elements_of(job.out));
    kernels_for(place).forward(job, place);
}

void backward(const View& x, const View& field, const View& incoming, const Sampling& sampling,
              const std::optional<View>& to_x, const std::optional<View>& to_field, uintptr_t scale,
              const Where& where) {
    const Warp job = warp_of(x, field, incoming, sampling);
    const Gradients gradients = {to_x ? dense_of(*to_x) : Tensor{}, to_field ? dense_of(*to_field) : Tensor{},
                                 reinterpret_cast<const double*>(scale)};
    const Place place = place_of(where, elements_of(job.out));
    kernels_for(place).backward(job, gradients, place);
}

void shrink(const View& fine_view, const View& coarse_view, int axis, bool align_corners,
            const Where& where) {
    const Tensor fine = tensor_of(fine_view), coarse = tensor_of(coarse_view);
    Shrink job = {fine.data,
                  coarse.data,
                  fine.dtype,
                  fine.batch * fine.channels,
                  1,
                  fine.size[axis],
                  stretch_of(coarse.size[axis], fine.size[axis], align_corners)};
    for (int a = 0; a < axis; ++a) job.outer *= fine.size[a];
    for (int a = axis + 1; a < 3; ++a) job.inner *= fine.size[a];
    const Place place = place_of(where, elements_of(fine));
    kernels_for(place).shrink(job, place);
}

void resample(const View& x, const View& out, const std::array<std::array<double, 4>, 3>& matrix,
              const std::array<int, 3>& samples, const std::array<double, 3>& pitch, bool nearest,
              double fill, const Where& where) {
    Resample job = {tensor_of(x), tensor_of(out), {}, {}, {}, nearest, true, float(fill), {}};
    job.words = words_of(job.out.dtype, fill);
    for (int a = 0; a < 3; ++a) {
        for (int b = 0; b < 4; ++b) {
            job.matrix[a][b] = matrix[a][b];
            job.aligned &= b == a || b == 3 || matrix[a][b] == 0;
        }
        job.samples[a] = samples[a];
        job.pitch[a] = pitch[a];
    }
    if (!job.aligned) job.out = dense_of(out);
    const Place place = place_of(where, elements_of(job.out) * job.sample_count());
    kernels_for(place).resample(job, place);
}

}  // namespace
}  // namespace medengine

PYBIND11_MODULE(warp, module) {
    using namespace medengine;
    const py::call_guard<py::gil_scoped_release> unlocked;
    module.def("forward", forward, unlocked);
    module.def("backward", backward, unlocked);
    module.def("shrink", shrink, unlocked);
    module.def("resample", resample, unlocked);
    module.def("simd", [] { return use_avx2 ? "avx2" : "portable"; });
    module.def("allow_avx2", [](bool allowed) { use_avx2 = allowed && has_avx2(); });
    module.attr("cuda") = has_cuda;
    module.attr("DTYPES") = py::make_tuple("float32", "float64", "float16", "bfloat16", "uint8", "int16",
                                           "uint16", "int32", "int8", "int64");
    module.attr("MODES") = py::make_tuple("nearest", "linear", "cubic");
}
