// The element types that kernels read and write, and their conversions.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <type_traits>

#include "common/portable.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace medengine {

struct Half {
    uint16_t bits;
};
struct BFloat16 {
    uint16_t bits;
};

enum class Dtype { float32, float64, float16, bfloat16, uint8, int16, uint16, int32, int8, int64 };

// The type that sums and coordinates are kept in.
template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class To, class From>
ME_INLINE To same_bits(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// A NaN becomes `low`.
template <class T>
ME_INLINE T clamp(T value, T low, T high) {
    value = value > low ? value : low;
    return value < high ? value : high;
}

template <class T>
ME_INLINE T least(T a, T b) {
    return a < b ? a : b;
}

ME_INLINE float half_to_float(uint16_t bits) {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    const uint32_t magnitude = bits & 0x7fffu, moved = magnitude << 13;
    const uint32_t normal = moved + ((magnitude >= 0x7c00 ? 224u : 112u) << 23);
    const uint32_t small = same_bits<uint32_t>(float(int(magnitude)) * 0x1p-24f);
    return same_bits<float>((magnitude < 0x400 ? small : normal) | uint32_t(bits & 0x8000u) << 16);
#endif
}

// Rounds to the nearest, ties to even.
ME_INLINE uint16_t float_to_half(float value) {
#ifdef __CUDA_ARCH__
    return __half_as_ushort(__float2half_rn(value));
#else
    const uint32_t bits = same_bits<uint32_t>(value), magnitude = bits & 0x7fffffffu;
    const uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Floats from 0.5 to 1 are as far apart as subnormal halves, so this sum does the rounding.
    const uint32_t small = same_bits<uint32_t>(same_bits<float>(magnitude) + 0.5f) - (126u << 23);
    const uint32_t large = magnitude > 0x7f800000u ? 0x7e00 : 0x7c00;
    const uint32_t half = magnitude >= 143u << 23 ? large : magnitude < 113u << 23 ? small : normal;
    return uint16_t(half | (bits >> 16 & 0x8000));
#endif
}

template <class R, class T>
ME_INLINE R widen(T value) {
    if constexpr (std::is_same_v<T, Half>) return half_to_float(value.bits);
    else if constexpr (std::is_same_v<T, BFloat16>) return same_bits<float>(uint32_t(value.bits) << 16);
    else return R(value);
}

// Integers, of up to 16 bits, are rounded and saturate.
template <class T, class R>
ME_INLINE T narrow(R value) {
    if constexpr (std::is_same_v<T, Half>) {
        return {float_to_half(float(value))};
    } else if constexpr (std::is_same_v<T, BFloat16>) {
        const uint32_t bits = same_bits<uint32_t>(float(value));
        return {uint16_t(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
    } else if constexpr (std::is_integral_v<T>) {
        static_assert(sizeof(T) <= 2);
        const R held = clamp(value, R(std::numeric_limits<T>::min()), R(std::numeric_limits<T>::max()));
        return T(int(held + (held < 0 ? R(-0.5) : R(0.5))));
    } else {
        return T(value);
    }
}

// Each `with_*` calls `body` with a value of the C++ type that `dtype` stands for.
template <class Body>
void with_floating(Dtype dtype, Body body) {
    switch (dtype) {
        case Dtype::float32: return body(float{});
        case Dtype::float64: return body(double{});
        case Dtype::float16: return body(Half{});
        case Dtype::bfloat16: return body(BFloat16{});
        default: throw std::invalid_argument("the kernel does not take this dtype");
    }
}

template <class Body>
void with_interpolated(Dtype dtype, Body body) {
    switch (dtype) {
        case Dtype::uint8: return body(uint8_t{});
        case Dtype::int16: return body(int16_t{});
        case Dtype::uint16: return body(uint16_t{});
        default: return with_floating(dtype, body);
    }
}

// An unsigned integer of the same width, for kernels that only move elements.
template <class Body>
void with_word(Dtype dtype, Body body) {
    switch (dtype) {
        case Dtype::uint8:
        case Dtype::int8: return body(uint8_t{});
        case Dtype::float32:
        case Dtype::int32: return body(uint32_t{});
        case Dtype::float64:
        case Dtype::int64: return body(uint64_t{});
        default: return body(uint16_t{});
    }
}

template <class Body>
void with_real(Dtype dtype, Body body) {
    dtype == Dtype::float64 ? body(double{}) : body(float{});
}

}  // namespace medengine
