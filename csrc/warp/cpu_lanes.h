// Vectors of neighbouring voxels or channels, as wide as ME_VECTOR_BYTES.
#pragma once

#include "warp/cpu_host.h"
#include "warp/positions.h"

namespace medengine {

// Each instruction set has its own meaning for these names, so each gets its own namespace.
inline namespace ME_INSTRUCTIONS {

template <class T, int count>
struct VectorOf {
    typedef T type __attribute__((vector_size(sizeof(T) * count)));
};

template <class R>
constexpr int lanes = ME_VECTOR_BYTES / sizeof(R);
template <class R>
using Vector = typename VectorOf<R, lanes<R>>::type;

template <class R>
using Indices = typename VectorOf<int, lanes<R>>::type;

template <class R>
struct IntegerLanes {
    using type = decltype(Vector<R>{} < 0);

    static ME_INLINE type widen(Indices<R> value) { return __builtin_convertvector(value, type); }
    static ME_INLINE Indices<R> narrow(type value) { return __builtin_convertvector(value, Indices<R>); }
    static ME_INLINE type truncate(Vector<R> value) {
        return widen(__builtin_convertvector(value, Indices<R>));
    }

    // For values that fit an int.
    static ME_INLINE Vector<R> floor(Vector<R> value) {
#if ME_VECTOR_BYTES == 32
        if constexpr (lanes<R> == 8) return _mm256_floor_ps(value);
        else return _mm256_floor_pd(value);
#else
        const auto whole = __builtin_convertvector(__builtin_convertvector(value, Indices<R>), Vector<R>);
        return whole > value ? whole - 1 : whole;
#endif
    }

    // Whether a comparison holds in any lane.
    static ME_INLINE bool any(type holds) {
#if ME_VECTOR_BYTES == 32
        return _mm256_movemask_ps((__m256)holds);
#else
        const auto halves = (VectorOf<uint64_t, 2>::type)holds;
        return halves[0] | halves[1];
#endif
    }
};

}  // namespace ME_INSTRUCTIONS

template <>
struct Integers<Vector<float>> : IntegerLanes<float> {};
template <>
struct Integers<Vector<double>> : IntegerLanes<double> {};

namespace {

template <class V>
ME_INLINE V load_as(const void* from) {
    V value;
    memcpy(&value, from, sizeof value);
    return value;
}

template <class V>
ME_INLINE void store_at(void* to, V value) {
    memcpy(to, &value, sizeof value);
}

template <class R, class T>
ME_INLINE Vector<R> load(const T* from) {
    if constexpr (std::is_same_v<T, R>) return load_as<Vector<R>>(from);
#if ME_VECTOR_BYTES == 32
    if constexpr (std::is_same_v<R, float> && sizeof(T) == 2) {
        const __m128i bits = load_as<__m128i>(from);
        if constexpr (std::is_same_v<T, Half>) return _mm256_cvtph_ps(bits);
        if constexpr (std::is_same_v<T, int16_t>) return _mm256_cvtepi32_ps(_mm256_cvtepi16_epi32(bits));
        if constexpr (std::is_same_v<T, uint16_t>) return _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(bits));
        return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
    }
    if constexpr (std::is_same_v<R, float> && std::is_same_v<T, uint8_t>) {
        return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load_as<int64_t>(from))));
    }
#endif
    Vector<R> value = {};
    ME_UNROLL for (int i = 0; i < lanes<R>; ++i) {
        value[i] = widen<R>(from[i]);
    }
    return value;
}

template <class T, class R>
ME_INLINE void store(T* to, Vector<R> value) {
    if constexpr (std::is_same_v<T, R>) return store_at(to, value);
#if ME_VECTOR_BYTES == 32
    if constexpr (std::is_same_v<T, Half>)
        return store_at(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
    if constexpr (std::is_same_v<T, BFloat16>) {
        const auto bits = (VectorOf<uint32_t, 8>::type)value;
        const auto top = (__m256i)(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
        return store_at(to, _mm_packus_epi32(_mm256_castsi256_si128(top), _mm256_extracti128_si256(top, 1)));
    }
#endif
    ME_UNROLL for (int i = 0; i < lanes<R>; ++i) {
        to[i] = narrow<T>(value[i]);
    }
}

// Tensor::offset for a vector of voxels.
template <class R>
ME_INLINE void store_offsets(int64_t* to, const Tensor& x, const Int<Vector<R>>* index) {
#if ME_VECTOR_BYTES == 32
    __m256i even = {}, odd = {};
    ME_UNROLL for (int a = 0; a < 3; ++a) {
        const __m256i stride = _mm256_set1_epi32(x.stride[a]);
        even += _mm256_mul_epi32((__m256i)index[a], stride);
        odd += _mm256_mul_epi32(_mm256_srli_epi64((__m256i)index[a], 32), stride);
    }
    if constexpr (lanes<R> == 4) return store_at(to, even);
    const __m256i low = _mm256_unpacklo_epi64(even, odd), high = _mm256_unpackhi_epi64(even, odd);
    store_at(to, _mm256_permute2x128_si256(low, high, 0x20));
    store_at(to + 4, _mm256_permute2x128_si256(low, high, 0x31));
#else
    ME_UNROLL for (int i = 0; i < lanes<R>; ++i) {
        to[i] = x.offset(index[0][i], index[1][i], index[2][i]);
    }
#endif
}

template <class R>
ME_INLINE bool any_nan(Vector<R> value) {
    return IntegerLanes<R>::any(value != value);
}

template <class R>
ME_INLINE R sum_of(Vector<R> value) {
    ME_UNROLL for (int half = lanes<R> / 2; half > 0; half /= 2) {
        ME_UNROLL for (int i = 0; i < half; ++i) {
            value[i] += value[i + half];
        }
    }
    return value[0];
}

template <class R, class T>
void widen_run(const T* from, int64_t stride, int count, R* to) {
    int i = 0;
    if (stride == 1) {
        for (; i + lanes<R> <= count; i += lanes<R>) store_at(to + i, load<R>(from + i));
    }
    for (; i < count; ++i) to[i] = widen<R>(from[i * stride]);
}

template <class R, class T>
void narrow_run(const R* from, int count, T* __restrict to, int64_t stride) {
    int i = 0;
    if (stride == 1 && std::is_integral_v<T>) {
        for (; i < count; ++i) to[i] = narrow<T>(from[i]);
    } else if (stride == 1) {
        for (; i + lanes<R> <= count; i += lanes<R>) store<T, R>(to + i, load<R>(from + i));
    }
    for (; i < count; ++i) to[i * stride] = narrow<T>(from[i]);
}

// pair[0] and pair[1] get row[offset] and row[offset + step] for a vector of offsets. Where the two are
// `adjacent`, one plain load fetches both: that beats the gather instructions.
template <bool adjacent, class R, class T>
ME_INLINE void load_pairs(const T* row, const int64_t* offset, int step, Vector<R>* pair) {
#if ME_VECTOR_BYTES == 32
    if constexpr (adjacent && std::is_same_v<T, float>) {
        __m256 half[2];
        ME_UNROLL for (int h = 0; h < 2; ++h) {
            __m256d spread[4];
            ME_UNROLL for (int j = 0; j < 4; ++j) {
                spread[j] = _mm256_set1_pd(load_as<double>(row + offset[2 * h + (j & 1) + 4 * (j >> 1)]));
            }
            half[h] =
                _mm256_castpd_ps(_mm256_blend_pd(_mm256_blend_pd(spread[0], spread[1], 0b0010),
                                                 _mm256_blend_pd(spread[2], spread[3], 0b1000), 0b1100));
        }
        pair[0] = _mm256_shuffle_ps(half[0], half[1], 0b10001000);
        pair[1] = _mm256_shuffle_ps(half[0], half[1], 0b11011101);
        return;
    }
    if constexpr (adjacent && sizeof(T) == 2) {
        __m256 spread[8];
        ME_UNROLL for (int j = 0; j < 8; ++j) {
            spread[j] = _mm256_set1_ps(load_as<float>(row + offset[j]));
        }
        ME_UNROLL for (int j = 0; j < 8; j += 2) {
            spread[j] = _mm256_blend_ps(spread[j], spread[j + 1], 0xaa);
        }
        ME_UNROLL for (int j = 0; j < 8; j += 4) {
            spread[j] = _mm256_blend_ps(spread[j], spread[j + 2], 0xcc);
        }
        const auto both = (VectorOf<uint32_t, 8>::type)_mm256_blend_ps(spread[0], spread[4], 0xf0);
        const __m256i low = (__m256i)(both & 0xffff), high = (__m256i)(both >> 16);
        if constexpr (std::is_same_v<T, BFloat16>) {
            pair[0] = (__m256)(both << 16);
            pair[1] = (__m256)(both & 0xffff0000);
        } else if constexpr (std::is_same_v<T, Half>) {
            const __m256i sorted = _mm256_permute4x64_epi64(_mm256_packus_epi32(low, high), 0b11011000);
            pair[0] = _mm256_cvtph_ps(_mm256_castsi256_si128(sorted));
            pair[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(sorted, 1));
        } else if constexpr (std::is_signed_v<T>) {
            pair[0] = _mm256_cvtepi32_ps(_mm256_srai_epi32((__m256i)(both << 16), 16));
            pair[1] = _mm256_cvtepi32_ps(_mm256_srai_epi32((__m256i)both, 16));
        } else {
            pair[0] = _mm256_cvtepi32_ps(low);
            pair[1] = _mm256_cvtepi32_ps(high);
        }
        return;
    }
#endif
    ME_UNROLL for (int side = 0; side < 2; ++side) {
        T values[lanes<R>];
        ME_UNROLL for (int i = 0; i < lanes<R>; ++i) {
            values[i] = row[offset[i] + side * step];
        }
        pair[side] = load<R>(values);
    }
}

// Writes first[0], second[0], first[1], second[1] and so on.
template <class R>
ME_INLINE void store_pairs(R* to, Vector<R> first, Vector<R> second) {
#if ME_VECTOR_BYTES == 32
    if constexpr (std::is_same_v<R, float>) {
        const __m256 low = _mm256_unpacklo_ps(first, second), high = _mm256_unpackhi_ps(first, second);
        store_at(to, _mm256_permute2f128_ps(low, high, 0x20));
        return store_at(to + 8, _mm256_permute2f128_ps(low, high, 0x31));
    }
#endif
    ME_UNROLL for (int i = 0; i < lanes<R>; ++i) {
        to[2 * i] = first[i], to[2 * i + 1] = second[i];
    }
}

// Calls `body` with std::true_type where load_pairs may treat neighbours along x as adjacent.
template <class T, class Body>
ME_INLINE void with_adjacency(const Tensor& x, Body body) {
    if constexpr (ME_VECTOR_BYTES == 32 && (sizeof(T) == 2 || std::is_same_v<T, float>)) {
        if (x.step(2) == 1) return body(std::true_type{});
    }
    body(std::false_type{});
}

}  // namespace
}  // namespace medengine
