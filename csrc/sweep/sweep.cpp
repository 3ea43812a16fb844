#include "sweep/section.h"

namespace sweep {

void run_cpu(const Job& job, int threads) {
#pragma omp parallel for num_threads(threads) schedule(dynamic, 16)
  for (int section = 0; section < job.count; ++section) {
    float radii[kRays], widened[kRays], bridged[kRays], places[kRays];
    Point contour[kRays];
    Chord chords[kRays];
    for (int ray = 0; ray < kRays; ++ray) radii[ray] = cast(job, section, ray);
    for (int ray = 0; ray < kRays; ++ray) widened[ray] = widen(radii, ray);
    for (int ray = 0; ray < kRays; ++ray) bridged[ray] = bridge(widened, ray);
    for (int ray = 0; ray < kRays; ++ray) contour[ray] = settle(job, bridged, ray);
    for (int ray = 0; ray < kRays; ++ray) chords[ray] = farthest(contour, ray);
    const Chord longest = longest_of(chords);
    for (int ray = 0; ray < kRays; ++ray) places[ray] = along(contour, ray, longest);
    for (int ray = 0; ray < kRays; ++ray) chords[ray] = across(contour, places, ray);
    summarise(bridged, contour, longest, longest_of(chords), job.sections[section]);
  }
}

}  // namespace sweep
