// The gradients of the warp on CUDA. One kernel makes both, so its inputs are read once.
#pragma once

#include "warp/cuda_threads.h"

namespace medengine {
namespace {

constexpr int backward_depth = 2;

struct Backward {
    Warp warp;
    Gradients to;
};

// Adds to `pack` neighbouring channels of x's gradient. Fixed point is only used with a pack of 1.
template <int pack, class R>
__device__ __forceinline__ void add_to(const Gradients& to, int64_t offset, const R* values) {
    bool needed = false;
    ME_UNROLL for (int j = 0; j < pack; ++j) {
        needed |= values[j] != 0;
    }
    if (!needed) return;
    if (pack == 1 && to.scale) {
        const auto units = static_cast<unsigned long long>(__double2ll_rn(values[0] * *to.scale));
        atomicAdd(static_cast<unsigned long long*>(to.x.data) + offset, units);
        return;
    }
    R* sum = static_cast<R*>(to.x.data) + offset;
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
    if constexpr (pack == 4) {
        atomicAdd(reinterpret_cast<float4*>(sum), make_float4(values[0], values[1], values[2], values[3]));
    } else
#endif
    {
        ME_UNROLL for (int j = 0; j < pack; ++j) {
            atomicAdd(sum + j, values[j]);
        }
    }
}

// Under a smooth field the upper face of a cell is mostly the lower face of the next one in the column.
// Such a face is added once.
template <int depth, int pack, class R>
__device__ __forceinline__ void scatter(const Gradients& to, int64_t channel, const Cell<R>* cells,
                                        const R (&incoming)[depth][pack]) {
    R face[4][pack] = {};
    ME_UNROLL for (int d = 0; d < depth; ++d) {
        const int64_t first = cells[d].offset(to.x);
        const bool shared = d + 1 < depth && cells[(d + 1) % depth].offset(to.x) == first + corner(to.x, 4);
        ME_UNROLL for (int k = 0; k < 8; ++k) {
            R* sum = face[k & 3];
            ME_UNROLL for (int j = 0; j < pack; ++j) {
                sum[j] += times(cells[d].weight(k), incoming[d][j]);
            }
            if (k >= 4 && shared) continue;
            add_to<pack>(to, channel + first + corner(to.x, k), sum);
            ME_UNROLL for (int j = 0; j < pack; ++j) {
                sum[j] = 0;
            }
        }
    }
}

template <int pack, class T, class R>
__device__ __forceinline__ void add_moments(const T* first, const Tensor& x, const R* incoming,
                                            Moments<R>& moments) {
    ME_UNROLL for (int k = 0; k < 8; ++k) {
        const auto values = *reinterpret_cast<const Pack<T, pack>*>(first + corner(x, k));
        ME_UNROLL for (int j = 0; j < pack; ++j) {
            moments.corner[k] += incoming[j] * widen<R>(values.at[j]);
        }
    }
    ME_UNROLL for (int j = 0; j < pack; ++j) {
        moments.total += incoming[j];
    }
}

// Every thread of a warp comes here, also those past the end of the output.
template <int depth, class R>
__device__ __forceinline__ void write_slopes(const Backward& job, const Column<depth>& column,
                                             const Point<R>* points, const Moments<R>* moments) {
    ME_UNROLL for (int d = 0; d < depth; ++d) {
        R gradient[3];
        slope(points[d], job.warp.x, job.warp.border, R(job.warp.fill), moments[d], gradient);
        ME_ROLLED for (int apart = column.lanes / 2; apart > 0; apart /= 2) {
            ME_UNROLL for (int a = 0; a < 3; ++a) {
                gradient[a] += __shfl_down_sync(~0u, gradient[a], apart, column.lanes);
            }
        }
        if (column.lane != 0 || d >= column.planes) continue;
        ME_UNROLL for (int a = 0; a < 3; ++a) {
            *column.template in<R>(job.to.field, a, d) = gradient[a];
        }
    }
}

template <class T, int pack>
__global__ void __launch_bounds__(block_threads) backward_kernel(const Launch<Backward> launch) {
    using R = Real<T>;
    constexpr int depth = backward_depth;
    const Warp& job = launch.job.warp;
    const Gradients& to = launch.job.to;
    const Column<depth> column(job.out, launch.share);
    Point<R> points[depth];
    Cell<R> cells[depth];
    Moments<R> moments[depth] = {};
    read_points(job, column, points);
    ME_UNROLL for (int d = 0; d < depth; ++d) {
        cells[d] = locate(job.mode == Mode::nearest ? snap(points[d]) : points[d], job.x, job.border);
    }
    ME_ROLLED for (int64_t c = column.lane * pack; c < job.x.channels; c += column.lanes * pack) {
        R incoming[depth][pack];
        ME_UNROLL for (int d = 0; d < depth; ++d) {
            const auto values = *reinterpret_cast<const Pack<T, pack>*>(column.template in<T>(job.out, c, d));
            ME_UNROLL for (int j = 0; j < pack; ++j) {
                incoming[d][j] = d < column.planes ? widen<R>(values.at[j]) : R(0);
            }
        }
        if (to.field.data) {
            ME_UNROLL for (int d = 0; d < depth; ++d) {
                add_moments<pack>(job.x.channel<T>(column.n, c) + cells[d].offset(job.x), job.x, incoming[d],
                                  moments[d]);
            }
        }
        if (to.x.data) scatter(to, column.n * to.x.batch_stride + c * to.x.channel_stride, cells, incoming);
    }
    if (to.field.data) write_slopes(launch.job, column, points, moments);
}

template <class T>
void launch_backward(const Backward& job, Place place) {
    const Tensor& out = job.warp.out;
    if constexpr (is_packed<T>) {
        const bool sums_pack = !job.to.x.data || (!job.to.scale && packs<float, 4>(job.to.x));
        if (sums_pack && packs<T, 4>(job.warp.x) && packs<T, 4>(out)) {
            return launch_columns(backward_kernel<T, 4>, job, out, backward_depth, 4, place);
        }
    }
    launch_columns(backward_kernel<T, 1>, job, out, backward_depth, 1, place);
}

void backward(const Warp& job, const Gradients& to, Place place) {
    const OnDevice guard(place.device);
    if (to.x.data) {
        check(cudaMemsetAsync(to.x.data, 0, dense_bytes(to.x), static_cast<cudaStream_t>(place.stream)));
    }
    with_floating(job.x.dtype, [&](auto element) { launch_backward<decltype(element)>({job, to}, place); });
}

template <class R>
__global__ void __launch_bounds__(block_threads) shrink_kernel(const Shrink job) {
    const int64_t at = int64_t(blockIdx.x) * block_threads + threadIdx.x, line = at / job.inner;
    const int64_t outer = line / job.stretch.knots;
    if (outer >= job.outer) return;
    const int knot = int(line % job.stretch.knots);
    const R* fine = static_cast<const R*>(job.fine) + outer * job.size * job.inner + at % job.inner;
    const Span span = span_of(job, knot);
    R sum = 0;
    ME_ROLLED for (int index = span.first; index < span.end; ++index) {
        sum += times(share_of<R>(job.stretch, knot, index), fine[index * job.inner]);
    }
    static_cast<R*>(job.coarse)[at] = sum;
}

void shrink(const Shrink& job, Place place) {
    const OnDevice guard(place.device);
    const dim3 blocks(
        unsigned((job.outer * job.stretch.knots * job.inner + block_threads - 1) / block_threads));
    with_real(job.dtype, [&](auto real) {
        launch(shrink_kernel<decltype(real)>, blocks, block_threads, place.stream, job);
    });
}

}  // namespace
}  // namespace medengine
