from medengine import Array

def descriptors(padded: Array, known: Array, reach: int, floor: float, threads: int) -> Array:
    """MIND-SSC words shaped like `known`, of a float32 image with `reach + 1` more voxels on each side."""

def costs(source: Array, target: Array, spacing: int, radius: int, step: int, threads: int) -> Array:
    """Mean Hamming distances (nodes, L, L, L), L = 2 * radius + 1, at every `spacing`th voxel."""

def best_labels(costs: Array, order: Array, parents: Array, offsets: Array, weight: float) -> Array:
    """The labels (nodes, 3) of least total cost on a tree. It overwrites `costs`."""

def windows(
    addresses: list[int], size: list[int], spacing: int, floor: float, threads: int, device: int, stream: int
) -> None:
    """See csrc/deeds/windows.h. The addresses are of a, b, weight and out; device -1 is the CPU."""

def limit_simd(level: int) -> None:
    """Use at most 0 portable code, 1 AVX2 or 2 AVX-512."""
