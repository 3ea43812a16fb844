// Runs a loop body with the widest instructions that the processor has.
#pragma once

#include <algorithm>
#include <cstdint>

#include "common/portable.h"

// After a lambda's parameters, so that it is compiled anew inside each instruction set's caller.
#define ME_BODY __attribute__((always_inline))

namespace medengine {

enum class Simd { portable, avx2, avx512 };

#if defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__)
inline Simd widest_simd() {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Simd::portable;
    const bool wide = __builtin_cpu_supports("avx512vpopcntdq") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
    return wide ? Simd::avx512 : Simd::avx2;
}
#define ME_TARGET(features) __attribute__((target(features)))
#else
inline Simd widest_simd() { return Simd::portable; }
#define ME_TARGET(features)
#endif

inline Simd chosen_simd = widest_simd();

template <class Body>
ME_TARGET("avx2,fma,popcnt") void with_avx2(const Body& body, int64_t task) {
    body(task);
}

template <class Body>
ME_TARGET("avx512f,avx512vl,avx512dq,avx512bw,avx512vpopcntdq,fma,popcnt,prefer-vector-width=512")
void with_avx512(const Body& body, int64_t task) {
    body(task);
}

template <class Body>
void with_simd(const Body& body, int64_t task) {
    switch (chosen_simd) {
        case Simd::avx512: return with_avx512(body, task);
        case Simd::avx2: return with_avx2(body, task);
        default: return body(task);
    }
}

template <class Body>
void for_each_task(int64_t tasks, [[maybe_unused]] int threads, const Body& body) {
#pragma omp parallel for num_threads(threads) schedule(dynamic) if (threads > 1)
    for (int64_t task = 0; task < tasks; ++task) with_simd(body, task);
}

}  // namespace medengine
