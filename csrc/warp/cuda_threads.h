// How CUDA threads share out the output.
//
// A thread takes a column: one place in the plane, a few planes deep. Neighbouring threads take neighbouring
// places or, where 2^lane_bits lanes share a column, its channels in turn.
#pragma once

#include "common/cuda_launch.h"
#include "warp/positions.h"

// Before a loop that would cost registers and build time if it were unrolled.
#define ME_ROLLED _Pragma("unroll 1")

// Along a grid's second and third axis.
#ifndef ME_MOST_BLOCKS
#define ME_MOST_BLOCKS 65535
#endif

namespace medengine {
namespace {

constexpr int block_threads = 128;

struct Share {
    int lane_bits;
    int first_plane;
    int64_t first_item;
};

template <class Job>
struct Launch {
    Job job;
    Share share;
};

// A thread past the end of the output is given the last voxel, and must not write.
template <int depth>
struct Column {
    int64_t n;
    int z[depth], y, x;
    int planes;  // how many of z are its own
    int lane, lanes;

    __device__ __forceinline__ Column(const Tensor& out, const Share& share) {
        lanes = 1 << share.lane_bits;
        lane = threadIdx.x & (lanes - 1);
        const unsigned width = out.size[2], area = width * out.size[1];
        const unsigned place =
            blockIdx.x * (block_threads >> share.lane_bits) + (threadIdx.x >> share.lane_bits);
        const unsigned held = least(place, area - 1);
        const int first = share.first_plane + blockIdx.y * depth;
        n = share.first_item + blockIdx.z;
        ME_UNROLL for (int d = 0; d < depth; ++d) {
            z[d] = least(first + d, out.size[0] - 1);
        }
        y = held / width;
        x = held % width;
        planes = place < area ? least(depth, out.size[0] - first) : 0;
    }

    template <class T>
    __device__ __forceinline__ T* in(const Tensor& tensor, int64_t c, int d) const {
        return tensor.channel<T>(n, c) + tensor.offset(z[d], y, x);
    }
};

// Lanes follow channels that are adjacent in memory. Otherwise they only serve to fill an idle GPU.
inline int lane_bits_for(const Tensor& out, int depth, int pack) {
    constexpr int64_t busy_threads = 1 << 16;
    const int64_t columns = out.batch * out.voxels() / depth;
    int bits = 0;
    while (bits < 5 && (int64_t(pack) << (bits + 1)) <= out.channels &&
           (out.channel_stride == 1 || (columns << bits) < busy_threads)) {
        ++bits;
    }
    return bits;
}

// `pack` channels go to a lane at a time.
template <class Job>
void launch_columns(void (*kernel)(Launch<Job>), const Job& job, const Tensor& out, int depth, int pack,
                    Place place) {
    constexpr int64_t most = ME_MOST_BLOCKS;
    const int bits = lane_bits_for(out, depth, pack), places = block_threads >> bits;
    const int64_t across = (int64_t(out.size[1]) * out.size[2] + places - 1) / places;
    const int64_t layers = (out.size[0] + depth - 1) / depth;
    for (int64_t n = 0; n < out.batch; n += most) {
        for (int64_t layer = 0; layer < layers; layer += most) {
            const dim3 blocks(unsigned(across), unsigned(least(most, layers - layer)),
                              unsigned(least(most, out.batch - n)));
            launch(kernel, blocks, block_threads, place.stream,
                   Launch<Job>{job, {bits, int(layer * depth), n}});
        }
    }
}

// The types that have kernels for packs of channels.
template <class T>
constexpr bool is_packed = std::is_same_v<T, float> || std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

// Whether every Pack<T, count> of channels is whole and aligned.
template <class T, int count>
bool packs(const Tensor& tensor) {
    const int64_t strides = tensor.batch_stride | tensor.stride[0] | tensor.stride[1] | tensor.stride[2];
    return tensor.channel_stride == 1 && (tensor.channels | strides) % count == 0 &&
           reinterpret_cast<uintptr_t>(tensor.data) % sizeof(Pack<T, count>) == 0;
}

template <class F, int depth, class R>
__device__ __forceinline__ void read_dense(const Tensor& field, const Column<depth>& column,
                                           Point<R>* points) {
    ME_UNROLL for (int d = 0; d < depth; ++d) {
        ME_UNROLL for (int a = 0; a < 3; ++a) {
            points[d].shift[a] = widen<R>(*column.template in<const F>(field, a, d));
        }
    }
}

template <int depth, class R>
__device__ __forceinline__ void read_coarse(const Warp& job, const Column<depth>& column, Point<R>* points) {
    const Knots<R> y = knots_at<R>(job.stretch[1], column.y), x = knots_at<R>(job.stretch[2], column.x);
    // Selects, in place of an index, keep `points` out of local memory.
    ME_ROLLED for (int step = 0; step < 3 * depth; ++step) {
        const Knots<R> z = knots_at<R>(job.stretch[0], least(column.z[0] + step / 3, column.z[depth - 1]));
        const R* component = job.field.channel<R>(column.n, step % 3);
        const R shift = mix(between_rows(component, job.field, z, y, x.low),
                            between_rows(component, job.field, z, y, x.high), x.fraction);
        ME_UNROLL for (int k = 0; k < 3 * depth; ++k) {
            points[k / 3].shift[k % 3] = k == step ? shift : points[k / 3].shift[k % 3];
        }
    }
}

template <int depth, class R>
__device__ __forceinline__ void read_points(const Warp& job, const Column<depth>& column, Point<R>* points) {
    ME_UNROLL for (int d = 0; d < depth; ++d) {
        points[d] = {{column.z[d], column.y, column.x}, {}};
    }
    if (job.coarse) read_coarse(job, column, points);
    else if (job.field.dtype == Dtype::float32) read_dense<float>(job.field, column, points);
    else if (job.field.dtype == Dtype::float64) read_dense<double>(job.field, column, points);
    else if (job.field.dtype == Dtype::float16) read_dense<Half>(job.field, column, points);
    else read_dense<BFloat16>(job.field, column, points);
}

}  // namespace
}  // namespace medengine
