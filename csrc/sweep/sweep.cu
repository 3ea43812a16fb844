#include "common/cuda_launch.h"
#include "sweep/section.h"

namespace sweep {

// A block per section and a thread per ray.
__global__ void __launch_bounds__(kRays) sweep_kernel(const Job job) {
  __shared__ float radii[kRays], widened[kRays], bridged[kRays], places[kRays];
  __shared__ Point contour[kRays];
  __shared__ Chord chords[kRays], crossing[kRays];
  const int section = blockIdx.x, ray = threadIdx.x;
  radii[ray] = cast(job, section, ray);
  __syncthreads();
  widened[ray] = widen(radii, ray);
  __syncthreads();
  bridged[ray] = bridge(widened, ray);
  __syncthreads();
  contour[ray] = settle(job, bridged, ray);
  __syncthreads();
  chords[ray] = farthest(contour, ray);
  __syncthreads();
  const Chord longest = longest_of(chords);
  places[ray] = along(contour, ray, longest);
  __syncthreads();
  crossing[ray] = across(contour, places, ray);
  __syncthreads();
  if (ray == 0) summarise(bridged, contour, longest, longest_of(crossing), job.sections[section]);
}

void run_cuda(const Job& job, int device, uintptr_t stream) {
  if (job.count == 0) return;
  const medengine::OnDevice current(device);
  medengine::launch(sweep_kernel, dim3(job.count), kRays, reinterpret_cast<void*>(stream), job);
}

}  // namespace sweep
