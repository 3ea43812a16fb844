// The warp and affine resampling on CUDA.
#pragma once

#include "warp/cubic.h"
#include "warp/cuda_threads.h"

namespace medengine {
namespace {

// Several voxels a thread keep enough loads in flight; wide packs do that themselves.
template <int pack>
constexpr int linear_depth = pack == 1 ? 4 : 2;
constexpr int nearest_depth = 4;

template <class T, int pack>
__global__ void __launch_bounds__(block_threads) linear_kernel(const Launch<Warp> launch) {
    using R = Real<T>;
    constexpr int depth = linear_depth<pack>;
    const Warp& job = launch.job;
    const Column<depth> column(job.out, launch.share);
    Point<R> points[depth];
    Cell<R> cells[depth];
    read_points(job, column, points);
    ME_UNROLL for (int d = 0; d < depth; ++d) {
        cells[d] = locate(points[d], job.x, job.border);
    }
    ME_ROLLED for (int64_t c = column.lane * pack; c < job.x.channels; c += column.lanes * pack) {
        Pack<T, pack> results[depth];
        ME_UNROLL for (int d = 0; d < depth; ++d) {
            R sum[pack];
            blend<pack>(job.x.channel<T>(column.n, c) + cells[d].offset(job.x), job.x, cells[d], sum);
            const R base = padding<T>(cells[d].outside, R(job.fill));
            ME_UNROLL for (int j = 0; j < pack; ++j) {
                results[d].at[j] = narrow<T>(base + sum[j]);
            }
        }
        // Writing comes last: no load may pass a store that could overlap it.
        ME_UNROLL for (int d = 0; d < depth; ++d) {
            if (d < column.planes) {
                *reinterpret_cast<Pack<T, pack>*>(column.template in<T>(job.out, c, d)) = results[d];
            }
        }
    }
}

template <class Word, class R>
__global__ void __launch_bounds__(block_threads) nearest_kernel(const Launch<Warp> launch) {
    constexpr int depth = nearest_depth;
    const Warp& job = launch.job;
    const Column<depth> column(job.out, launch.share);
    Point<R> points[depth];
    Pick<R> picks[depth];
    read_points(job, column, points);
    ME_UNROLL for (int d = 0; d < depth; ++d) {
        picks[d] = pick(points[d], job.x, job.border);
    }
    ME_ROLLED for (int64_t c = column.lane; c < job.x.channels; c += column.lanes) {
        Word values[depth];
        ME_UNROLL for (int d = 0; d < depth; ++d) {
            values[d] = job.x.channel<Word>(column.n, c)[picks[d].offset(job.x)];
        }
        ME_UNROLL for (int d = 0; d < depth; ++d) {
            if (d < column.planes) {
                *column.template in<Word>(job.out, c, d) = picked(values[d], picks[d].state, job.words);
            }
        }
    }
}

template <class T>
__global__ void __launch_bounds__(block_threads) cubic_kernel(const Launch<Warp> launch) {
    using R = Real<T>;
    const Warp& job = launch.job;
    const Column<1> column(job.out, launch.share);
    if (!column.planes) return;
    Point<R> point;
    read_points(job, column, &point);
    const CubicCell<R> cell = locate_cubic(point, job.x, job.border);
    const R base = padding<T>(cell.outside, R(job.fill));
    ME_ROLLED for (int64_t c = column.lane; c < job.x.channels; c += column.lanes) {
        *column.template in<T>(job.out, c, 0) =
            narrow<T>(base + blend_cubic(job.x.channel<T>(column.n, c), cell));
    }
}

template <class T>
void launch_linear(const Warp& job, Place place) {
    if constexpr (is_packed<T>) {
        constexpr int pack = 16 / sizeof(T);
        if (packs<T, pack>(job.x) && packs<T, pack>(job.out)) {
            return launch_columns(linear_kernel<T, pack>, job, job.out, linear_depth<pack>, pack, place);
        }
    }
    launch_columns(linear_kernel<T, 1>, job, job.out, linear_depth<1>, 1, place);
}

void forward(const Warp& job, Place place) {
    const OnDevice guard(place.device);
    if (job.mode == Mode::nearest) {
        return with_moved(job.x.dtype, [&](auto word, auto real) {
            launch_columns(nearest_kernel<decltype(word), decltype(real)>, job, job.out, nearest_depth, 1,
                           place);
        });
    }
    with_interpolated(job.x.dtype, [&](auto element) {
        using T = decltype(element);
        if (job.mode == Mode::linear) launch_linear<T>(job, place);
        else launch_columns(cubic_kernel<T>, job, job.out, 1, 1, place);
    });
}

// Returns whether the centre is inside the input.
__device__ __forceinline__ bool read_centre(const Resample& job, const Column<1>& column,
                                            Point<float>& point) {
    bool inside = true;
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        const Centre centre = centre_at(line_at(job, a, column.z[0], column.y), column.x);
        point.whole[a] = centre.whole;
        point.shift[a] = centre.shift;
        inside &= centre.inside;
    }
    return inside;
}

template <class T>
__global__ void __launch_bounds__(block_threads) resample_linear_kernel(const Launch<Resample> launch) {
    const Resample& job = launch.job;
    const Column<1> column(job.out, launch.share);
    if (!column.planes) return;
    Point<float> centre;
    const bool inside = read_centre(job, column, centre);
    const int samples = inside ? job.sample_count() : 0;
    float sum = 0;
    ME_ROLLED for (int k = 0; k < samples; ++k) {
        Point<float> point = centre;
        ME_UNROLL for (int a = 0; a < 3; ++a) {
            point.shift[a] += sample_shift(job, a, k);
        }
        const Cell<float> cell = locate(point, job.x, true);
        float value;
        blend<1>(job.x.channel<T>(0, 0) + cell.offset(job.x), job.x, cell, &value);
        sum += value;
    }
    *column.template in<float>(job.out, 0, 0) = inside ? sum / samples : job.fill;
}

template <class Word>
__global__ void __launch_bounds__(block_threads) resample_nearest_kernel(const Launch<Resample> launch) {
    const Resample& job = launch.job;
    const Column<1> column(job.out, launch.share);
    if (!column.planes) return;
    Point<float> centre;
    const bool inside = read_centre(job, column, centre);
    const Word value = job.x.channel<Word>(0, 0)[pick(centre, job.x, true).offset(job.x)];
    *column.template in<Word>(job.out, 0, 0) = inside ? value : Word(job.words.fill);
}

void resample(const Resample& job, Place place) {
    const OnDevice guard(place.device);
    void (*kernel)(Launch<Resample>) = nullptr;
    if (job.nearest)
        with_word(job.x.dtype, [&](auto word) { kernel = resample_nearest_kernel<decltype(word)>; });
    else
        with_resampled(job.x.dtype,
                       [&](auto element) { kernel = resample_linear_kernel<decltype(element)>; });
    launch_columns(kernel, job, job.out, 1, 1, place);
}

}  // namespace
}  // namespace medengine
