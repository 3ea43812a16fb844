// Affine resampling on the CPU: block by block, or one axis after another where the grids are aligned.
#pragma once

#include "warp/cpu_forward.h"

namespace medengine {
namespace {

ME_OUT_OF_LINE void centres_along(const Line line, int x, int count, int* whole, float* shift, int* inside) {
    ME_INDEPENDENT for (int i = 0; i < count; ++i) {
        const Centre centre = centre_at(line, x + i);
        whole[i] = centre.whole;
        shift[i] = centre.shift;
        inside[i] &= centre.inside;
    }
}

// Returns whether any centre is inside the input.
bool read_centres(const Resample& job, const Block& block, Points<float>& points, int* inside) {
    std::fill_n(inside, block.count, 1);
    for_each_run(job.out, block, [&](int z, int y, int x, int at, int count) {
        for (int a = 0; a < 3; ++a) {
            centres_along(line_at(job, a, z, y), x, count, points.whole[a] + at, points.shift[a] + at,
                          inside + at);
        }
    });
    points.pad(block);
    return std::find(inside, inside + block.count, 1) != inside + block.count;
}

// About how far on in the input the next block reads.
int64_t next_block(const Resample& job) {
    const int rows = block_voxels / job.out.size[2] + 1;
    const auto move = [&](int a) { return int(std::round(clamp(job.matrix[a][1] * rows, -1e6, 1e6))); };
    return job.x.offset(move(0), move(1), move(2));
}

template <class T>
void add_samples(const Resample& job, const Points<float>& centres, int count, float* sum) {
    Points<float> points;
    Cells<float> cells;
    const int64_t ahead = next_block(job);
    memcpy(points.whole, centres.whole, sizeof points.whole);
    for (int k = 0; k < job.sample_count(); ++k) {
        for (int a = 0; a < 3; ++a) {
            const float shift = sample_shift(job, a, k);
            for (int i = 0; i < count; ++i) points.shift[a][i] = centres.shift[a][i] + shift;
        }
        locate_block(points, count, job.x, true, cells);
        blend_block(job.x.channel<T>(0, 0), job.x, cells, count, sum, sum, ahead);
    }
}

template <class T>
void oblique_linear(const Resample& job, const Block& block) {
    Points<float> centres;
    int inside[block_voxels];
    alignas(64) float sum[block_voxels] = {};
    if (read_centres(job, block, centres, inside)) add_samples<T>(job, centres, block.padded(), sum);
    const float samples = float(job.sample_count()), fill = job.fill;
    float* out = block_start<float>(job.out, block, 0);
    for (int i = 0; i < block.count; ++i) out[i] = inside[i] ? sum[i] / samples : fill;
}

template <class Word>
void oblique_nearest(const Resample& job, const Block& block) {
    Points<float> centres;
    Picks picks;
    int inside[block_voxels];
    read_centres(job, block, centres, inside);
    pick_block(centres, block.padded(), job.x, true, picks);
    for (int i = 0; i < block.count; ++i) picks.state[i] = inside[i] ? pick_inside : pick_outside;
    copy_picks(job.x.channel<Word>(0, 0), picks, block.count, job.words, block_start<Word>(job.out, block, 0),
               1, 0);
}

// Along one axis of aligned grids, output voxel i is a weighted sum of `width` voxels from start[i] on.
// Output voxels from `first` up to `end` are inside the input. For nearest, start[i] is the voxel.
struct Taps {
    int first = 0, end = 0, width = 1;
    std::vector<int64_t> start;
    std::vector<float> weights;

    Taps(const Resample& job, int axis) : start(job.out.size[axis]) {
        const int size = job.x.size[axis], count = job.out.size[axis];
        const double spread = std::abs(job.matrix[axis][axis] * sample_step(job, axis, 0)) * 2;
        width = job.nearest ? 1 : int(least<double>(std::ceil(spread + (spread > 0 ? 1e-3 : 0)) + 2, size));
        weights.resize(size_t(width) * count);
        for (int i = 0; i < count; ++i) {
            const Centre centre = centre_at(line_at(job, axis, i, i), i);
            if (!centre.inside) continue;
            if (first == end) first = i;
            end = i + 1;
            if (job.nearest) start[i] = clamp(nearest_index(centre.whole, centre.shift), 0, size - 1);
            else weigh(job, axis, i, centre);
        }
    }

    void weigh(const Resample& job, int axis, int i, Centre centre) {
        const int size = job.x.size[axis], samples = job.samples[axis];
        const auto pair = [&](int k) {
            const float shift = float(job.matrix[axis][axis] * sample_step(job, axis, k));
            return linear_pair(centre.whole, centre.shift + shift, size, true);
        };
        start[i] = least(least(pair(0).low, pair(samples - 1).low), size - width);
        for (int k = 0; k < samples; ++k) {
            const Pair<float> taps = pair(k);
            for (int side = 0; side < 2; ++side) {
                const int64_t tap = least<int64_t>(taps.low + side - start[i], width - 1);
                weights[tap * start.size() + i] += taps.weight[side] / samples;
            }
        }
    }

    bool holds(int i) const { return first <= i && i < end; }
    const float* tap(int k) const { return weights.data() + k * start.size(); }
};

// Rows of the input and their weights in one row of the output.
template <class T>
using WeightedRows = std::vector<std::pair<const T*, float>>;

template <class T>
void sum_rows(const WeightedRows<T>& rows, int64_t stride, int count, float* sum) {
    constexpr int width = lanes<float>, chunk = 4 * width;
    if (stride == 1 && count >= chunk) {
        for (int next = 0; next < count; next += chunk) {
            const int i = least(next, count - chunk);
            Vector<float> part[4] = {};
            for (const auto& [row, weight] : rows) {
                ME_UNROLL for (int j = 0; j < 4; ++j) {
                    part[j] += weight * load<float>(row + i + j * width);
                }
            }
            ME_UNROLL for (int j = 0; j < 4; ++j) {
                store_at(sum + i + j * width, part[j]);
            }
        }
        return;
    }
    std::fill_n(sum, count, 0.0f);
    for (const auto& [row, weight] : rows) {
        for (int i = 0; i < count; ++i) sum[i] += weight * widen<float>(row[i * stride]);
    }
}

// `row` is indexed like the input and may be read one element past the last tap.
void filter_row(const float* row, const Taps& taps, float* out) {
    const auto with_care = [&](int i) {
        out[i] = 0;
        for (int k = 0; k < taps.width; ++k) out[i] += times(taps.tap(k)[i], row[taps.start[i] + k]);
    };
    const int64_t* start = taps.start.data();
    const int64_t count = taps.start.size();
    const float* weights = taps.tap(0);
    const int width = taps.width, end = taps.end;
    int i = taps.first;
    for (; i + lanes<float> <= end; i += lanes<float>) {
        Vector<float> sum = {}, pair[2];
        for (int k = 0; k < width; k += 2) {
            load_pairs<true, float>(row + k, start + i, 1, pair);
            sum += load<float>(weights + k * count + i) * pair[0];
            if (k + 1 < width) sum += load<float>(weights + (k + 1) * count + i) * pair[1];
        }
        store_at(out + i, sum);
        if (any_nan<float>(sum)) {
            for (int j = i; j < i + lanes<float>; ++j) with_care(j);
        }
    }
    for (; i < end; ++i) with_care(i);
}

template <class T>
void aligned_linear(const Resample& job, const Taps* taps, int z) {
    const Taps& along = taps[2];
    const int width = job.out.size[2], stride = job.out.stride[2];
    const bool reached = along.first < along.end && taps[0].holds(z);
    const int64_t ends[2] = {along.start[along.first], along.start[reached ? along.end - 1 : along.first]};
    const int low = int(least(ends[0], ends[1])), used = int(std::abs(ends[1] - ends[0])) + along.width;
    std::vector<float> sum(job.x.size[2] + 1), spare(stride == 1 ? 0 : width);
    WeightedRows<T> rows;
    for (int y = 0; y < job.out.size[1]; ++y) {
        float* out = job.out.channel<float>(0, 0) + job.out.offset(z, y, 0);
        float* row = stride == 1 ? out : spare.data();
        if (reached && taps[1].holds(y)) {
            rows.clear();
            for (int i = 0; i < taps[0].width; ++i) {
                for (int j = 0; j < taps[1].width; ++j) {
                    const float weight = taps[0].tap(i)[z] * taps[1].tap(j)[y];
                    const int64_t offset =
                        job.x.offset(int(taps[0].start[z]) + i, int(taps[1].start[y]) + j, low);
                    if (weight != 0) rows.emplace_back(job.x.channel<T>(0, 0) + offset, weight);
                }
            }
            sum_rows(rows, job.x.stride[2], used, sum.data() + low);
            std::fill(row, row + along.first, job.fill);
            filter_row(sum.data(), along, row);
            std::fill(row + along.end, row + width, job.fill);
        } else {
            std::fill_n(row, width, job.fill);
        }
        if (stride != 1) narrow_run(row, width, out, stride);
    }
}

template <class Word>
void aligned_nearest(const Resample& job, const Taps* taps, int z) {
    const int width = job.out.size[2];
    const int64_t *start = taps[2].start.data(), from = job.x.stride[2], to = job.out.stride[2];
    const Word fill = Word(job.words.fill);
    for (int y = 0; y < job.out.size[1]; ++y) {
        const Word* row =
            job.x.channel<Word>(0, 0) + job.x.offset(int(taps[0].start[z]), int(taps[1].start[y]), 0);
        Word* out = job.out.channel<Word>(0, 0) + job.out.offset(z, y, 0);
        const bool reached = taps[0].holds(z) && taps[1].holds(y);
        if (to == 1 && reached && y > taps[1].first && taps[1].start[y] == taps[1].start[y - 1]) {
            memcpy(out, out - job.out.stride[1], width * sizeof(Word));
            continue;
        }
        const int first = reached ? taps[2].first : 0, end = reached ? taps[2].end : 0;
        for (int x = 0; x < first; ++x) out[x * to] = fill;
        for (int x = first; x < end; ++x) out[x * to] = row[start[x] * from];
        for (int x = end; x < width; ++x) out[x * to] = fill;
    }
}

void resample(const Resample& job, Place place) {
    void (*oblique)(const Resample&, const Block&) = nullptr;
    void (*aligned)(const Resample&, const Taps*, int) = nullptr;
    if (job.nearest) {
        with_word(job.x.dtype, [&](auto word) {
            oblique = oblique_nearest<decltype(word)>, aligned = aligned_nearest<decltype(word)>;
        });
    } else {
        with_resampled(job.x.dtype, [&](auto element) {
            oblique = oblique_linear<decltype(element)>, aligned = aligned_linear<decltype(element)>;
        });
    }
    if (!job.aligned) {
        return for_each_block(job.out, place.threads, [&](const Block& at) { oblique(job, at); });
    }
    const Taps taps[3] = {{job, 0}, {job, 1}, {job, 2}};
    parallel_for(job.out.size[0], place.threads, [&](int64_t z) { aligned(job, taps, int(z)); });
}

}  // namespace
}  // namespace medengine
