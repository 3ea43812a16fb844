// What the CPU kernels need from the system and the standard library.
//
// The cpu_*.h kernels are compiled once per instruction set, inlined or with internal linkage.
// All else is included here, before an instruction set is chosen, so the linker never picks an AVX2 copy of
// it.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "warp/jobs.h"

// Before a loop whose steps touch different memory.
#ifdef __clang__
#define ME_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define ME_INDEPENDENT _Pragma("GCC ivdep")
#endif

#define ME_OUT_OF_LINE __attribute__((noinline))

namespace medengine {

// Threads take runs of neighbouring tasks as they come free. One thread never enters OpenMP, which does not
// survive a fork.
template <class Body>
void parallel_for(int64_t tasks, int threads, Body body) {
    if (threads <= 1 || tasks <= 1) {
        for (int64_t task = 0; task < tasks; ++task) body(task);
        return;
    }
    [[maybe_unused]] const int64_t run = tasks / (4 * threads) + 1;
#pragma omp parallel for num_threads(threads) schedule(dynamic, run)
    for (int64_t task = 0; task < tasks; ++task) body(task);
}

// Faulting in a fresh output in 4 KiB pages can take longer than computing it. numpy gives the same advice.
inline void prefer_huge_pages([[maybe_unused]] const Tensor& dense) {
#ifdef MADV_HUGEPAGE
    constexpr uintptr_t page = 2 << 20;
    const uintptr_t bytes = dense_bytes(dense), start = reinterpret_cast<uintptr_t>(dense.data);
    const uintptr_t first = (start + page - 1) / page * page, end = (start + bytes) / page * page;
    if (bytes >= 2 * page) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

}  // namespace medengine
