// The arithmetic of one cross-section, shared by the CPU and CUDA.
//
// A section is kRays radii around a centre point. Each step below computes one ray's value from the whole
// output of the step before, so a CPU loops over rays and a CUDA block gives each ray a thread.
#pragma once

#include <cmath>
#include <cstdint>

#include "common/portable.h"

namespace sweep {

constexpr int kRays = 64;
constexpr float kRayAngle = 6.283185307f / kRays;
constexpr float kLevel = 0.5f;
constexpr float kOutside = -1.f;  // the ray started outside the vessel or never left it
constexpr float kBranch = -2.f;   // the ray ended in the mouth of a side branch

struct Point {
  float u, v;
};

// The point (u, v) millimetres from a section's centre has the voxel index centre + u * du + v * dv (z, y, x).
struct Plane {
  float centre[3], du[3], dv[3];
  ME_INLINE float index(int axis, Point p) const { return centre[axis] + p.u * du[axis] + p.v * dv[axis]; }
};

// One row of the output. Every value is NaN where the section has no closed contour.
struct Section {
  float area, longest, perpendicular;
  Point centroid;
  Point callipers[4];  // the ends of the longest diameter, then of the perpendicular one
  float radii[kRays];
};

template <typename T>
struct Volume {
  const T* data;  // contiguous (z, y, x)
  int size[3];
  ME_INLINE const T* at(int z, int y, int x) const { return data + (int64_t(z) * size[1] + y) * size[2] + x; }
};

struct Job {
  Volume<float> field;    // above kLevel inside the vessel, and zero along its faces
  Volume<uint8_t> ostia;  // non-zero where side branches leave; on a grid of its own
  const Plane* planes;    // (count, 2): each section's plane in `field`, then in `ostia`
  Section* sections;      // (count)
  int count;
  float step, reach;  // millimetres between samples along a ray, and the longest ray
  Point headings[kRays];
};

ME_INLINE float mix(float a, float b, float t) { return a + t * (b - a); }

ME_INLINE float sample(const Volume<float>& field, const Plane& plane, Point p) {
  int corner[3];
  float t[3];
  for (int axis = 0; axis < 3; ++axis) {
    const float index = plane.index(axis, p);
    if (!(index >= 0.f && index < float(field.size[axis] - 1))) return 0.f;
    corner[axis] = int(index);
    t[axis] = index - float(corner[axis]);
  }
  const int row = field.size[2];
  const float* near = field.at(corner[0], corner[1], corner[2]);
  const float* far = near + int64_t(field.size[1]) * row;
  return mix(mix(mix(near[0], near[1], t[2]), mix(near[row], near[row + 1], t[2]), t[1]),
             mix(mix(far[0], far[1], t[2]), mix(far[row], far[row + 1], t[2]), t[1]), t[0]);
}

ME_INLINE bool marked(const Volume<uint8_t>& marks, const Plane& plane, Point p) {
  int voxel[3];
  for (int axis = 0; axis < 3; ++axis) {
    const float index = plane.index(axis, p) + 0.5f;
    if (!(index >= 0.f && index < float(marks.size[axis]))) return false;
    voxel[axis] = int(index);
  }
  return *marks.at(voxel[0], voxel[1], voxel[2]) != 0;
}

ME_INLINE Point scaled(Point p, float by) { return {p.u * by, p.v * by}; }
ME_INLINE float distance2(Point a, Point b) { return (a.u - b.u) * (a.u - b.u) + (a.v - b.v) * (a.v - b.v); }
ME_INLINE int wrap(int ray) { return int(unsigned(ray + kRays) % kRays); }

// Step 1: the distance to the first wall. Stopping there keeps the other limb of the arch out.
ME_INLINE float cast(const Job& job, int section, int ray) {
  const Plane& plane = job.planes[2 * section];
  const Point way = job.headings[ray];
  float inner = 0.f, inside = sample(job.field, plane, {0.f, 0.f}), outer, outside;
  if (!(inside > kLevel)) return kOutside;
  for (;; inner = outer, inside = outside) {
    outer = inner + job.step;
    if (outer > job.reach) return kOutside;
    outside = sample(job.field, plane, scaled(way, outer));
    if (!(outside > kLevel)) break;
  }
  float wall = mix(inner, outer, (inside - kLevel) / (inside - outside));
  for (int round = 0; round < 2; ++round) {
    const float there = sample(job.field, plane, scaled(way, wall));
    const bool within = there > kLevel;
    inner = within ? wall : inner, inside = within ? there : inside;
    outer = within ? outer : wall, outside = within ? outside : there;
    wall = mix(inner, outer, (inside - kLevel) / (inside - outside));
  }
  return marked(job.ostia, job.planes[2 * section + 1], scaled(way, wall)) ? kBranch : wall;
}

// Step 2: the slopes that climb to the mouth of a branch, more steeply than an oval does, belong to it.
ME_INLINE float widen(const float* radii, int ray) {
  constexpr int kLongestSlope = 6;
  constexpr float kSteep = 1.025f;
  if (radii[ray] == kOutside) return kOutside;
  for (int way = -1; way <= 1; way += 2)
    for (int k = 0; k <= kLongestSlope; ++k) {
      const float here = radii[wrap(ray + k * way)];
      if (here == kBranch) return kBranch;
      if (!(here > kSteep * radii[wrap(ray + (k - 1) * way)])) break;
    }
  return radii[ray];
}

// Step 3: carry the wall across the mouth of a branch, from the rays on either side of it.
ME_INLINE float bridge(const float* radii, int ray) {
  if (radii[ray] != kBranch) return radii[ray];
  int before = 1, after = 1;
  while (before < kRays && radii[wrap(ray - before)] == kBranch) ++before;
  while (after < kRays && radii[wrap(ray + after)] == kBranch) ++after;
  if (before + after > kRays * 5 / 8) return kOutside;
  return mix(radii[wrap(ray - before)], radii[wrap(ray + after)], float(before) / float(before + after));
}

// Step 4: the contour's point. The filter passes ellipses and sinuses unchanged and takes out the ripple of
// voxels, whose crests a longest diameter would pick. It is a Gaussian of 2.4 rays times the
// parabola that gives it a sum of one and no second moment.
ME_INLINE Point settle(const Job& job, const float* radii, int ray) {
  constexpr int kReach = 8;
  const float weights[kReach + 1] = {0.2515475f, 0.2169931f, 0.1357060f, 0.0538684f, 0.0033723f,
                                     -0.0137409f, -0.0124783f, -0.0067861f, -0.0027083f};
  float radius = weights[0] * radii[ray];
  for (int k = 1; k <= kReach; ++k) radius += weights[k] * (radii[wrap(ray - k)] + radii[wrap(ray + k)]);
  return scaled(job.headings[ray], radius);
}

struct Chord {
  Point from, to;
  ME_INLINE float length2() const { return distance2(from, to); }
};

// Step 5: the longest chord from this point of the contour. Each pair of points is seen from one of its ends.
ME_INLINE Chord farthest(const Point* contour, int ray) {
  int best = ray;
  float most = 0.f;
  for (int k = 1; k <= kRays / 2; ++k) {
    const float square = distance2(contour[ray], contour[wrap(ray + k)]);
    best = square > most ? wrap(ray + k) : best;
    most = square > most ? square : most;
  }
  return {contour[ray], contour[best]};
}

ME_INLINE Chord longest_of(const Chord* chords) {
  int best = 0;
  for (int k = 1; k < kRays; ++k)
    if (chords[k].length2() > chords[best].length2()) best = k;
  return chords[best];
}

// Step 6: where this point of the contour lies along the longest diameter.
ME_INLINE float along(const Point* contour, int ray, Chord longest) {
  return contour[ray].u * (longest.to.u - longest.from.u) + contour[ray].v * (longest.to.v - longest.from.v);
}

// Step 7: the longest chord from this point of the contour at right angles to the longest diameter.
ME_INLINE Chord across(const Point* contour, const float* places, int ray) {
  Chord best{contour[ray], contour[ray]};
  float before = places[wrap(ray + 1)] - places[ray];
  for (int k = ray + 1; k < ray + kRays - 1; ++k) {
    const float a = before, b = before = places[wrap(k + 1)] - places[ray];
    if (a * b > 0.f || a == b) continue;
    const Point p = contour[wrap(k)], q = contour[wrap(k + 1)];
    const Chord chord{contour[ray], {mix(p.u, q.u, a / (a - b)), mix(p.v, q.v, a / (a - b))}};
    if (chord.length2() > best.length2()) best = chord;
  }
  return best;
}

// Step 8, once per section.
ME_INLINE void summarise(const float* bridged, const Point* contour, Chord longest, Chord cross, Section& out) {
  float closed = 1.f, squares = 0.f;
  for (int k = 0; k < kRays; ++k)
    if (!(bridged[k] >= 0.f)) closed = NAN;
  Point moment{0.f, 0.f};
  for (int k = 0; k < kRays; ++k) {
    const float square = distance2(contour[k], {0.f, 0.f});
    out.radii[k] = closed * sqrtf(square);
    squares += square;
    moment = {moment.u + square * contour[k].u, moment.v + square * contour[k].v};
  }
  out.area = closed * 0.5f * kRayAngle * squares;
  out.centroid = scaled(moment, closed * 2.f / (3.f * squares));
  out.longest = closed * sqrtf(longest.length2());
  out.perpendicular = closed * sqrtf(cross.length2());
  const Point ends[4] = {longest.from, longest.to, cross.from, cross.to};
  for (int k = 0; k < 4; ++k) out.callipers[k] = scaled(ends[k], closed);
}

void run_cpu(const Job& job, int threads);
// All of the job's pointers are on `device`.
void run_cuda(const Job& job, int device, uintptr_t stream);

}  // namespace sweep
