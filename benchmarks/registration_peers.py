"""Runs one peer for benchmarks/registration.py, in an environment of its own.

python benchmarks/registration_peers.py NAME PAIR.npz FIELD.npz THREADS

PAIR holds `fixed`, `moving` and `voxel_mm` on one grid. FIELD gets `field` (z, y, x, 3) in voxels along
z, y, x, `seconds` without imports and files, and `peak_mb`.
"""

import importlib.util
import resource
import sys
import time
from collections.abc import Callable

import numpy as np

Peer = Callable[[np.ndarray, np.ndarray], np.ndarray]


def deeds(voxel_mm: float, threads: int) -> Peer:
    # The package's own __init__ needs the Quantiphyse application.
    sys.path.append(importlib.util.find_spec("quantiphyse_deeds").submodule_search_locations[0])
    from deeds_wrapper import deedsReg

    def run(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
        along_y, along_x, along_z = deedsReg(moving.T, fixed.T)[1]
        return np.stack([along_z.T, along_y.T, along_x.T], axis=-1)

    return run


def convexadam(voxel_mm: float, threads: int) -> Peer:
    import torch
    from convexAdam.convex_adam_MIND import convex_adam_pt

    torch.set_num_threads(threads)
    return lambda fixed, moving: convex_adam_pt(
        fixed, moving, dtype=torch.float32, device=torch.device("cpu")
    )


def elastix(voxel_mm: float, threads: int) -> Peer:
    import itk

    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(threads)
    maps = itk.ParameterObject.New()
    maps.AddParameterMap(maps.GetDefaultParameterMap("affine"))
    maps.AddParameterMap(maps.GetDefaultParameterMap("bspline"))
    maps.SetParameter("WriteResultImage", "false")

    def run(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
        images = [itk.image_from_array(array) for array in (fixed, moving)]
        for image in images:
            image.SetSpacing([voxel_mm] * 3)
        method = itk.ElastixRegistrationMethod.New(*images, parameter_object=maps, log_to_console=False)
        method.Update()
        transform = method.ConvertToItkTransform(method.GetCombinationTransform())
        field = itk.transform_to_displacement_field_filter(
            transform, reference_image=images[0], use_reference_image=True
        )
        return itk.array_from_image(field)[..., ::-1] / voxel_mm

    itk.TransformToDisplacementFieldFilter  # noqa: B018 - ITK loads its modules on first use
    return run


def main(name: str, source: str, target: str, threads: str) -> None:
    pair = dict(np.load(source))
    run = {"DEEDS": deeds, "ConvexAdam": convexadam, "elastix": elastix}[name](
        float(pair["voxel_mm"]), int(threads)
    )
    start = time.perf_counter()
    field = run(pair["fixed"], pair["moving"])
    seconds = time.perf_counter() - start
    np.savez(
        target,
        field=field,
        seconds=seconds,
        peak_mb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
