"""VMTK's side of sweep.py. It runs in an environment of its own: `pip install vmtk==1.5.2` on Python 3.12."""

import sys
import time

import numpy as np
import vtk
from vmtk import vmtkscripts
from vtk.util import numpy_support


def execute(name: str, **members: object) -> object:
    script = getattr(vmtkscripts, name)()
    vars(script).update(members, LogOn=0)
    script.Execute()
    return script


def profile(mask: np.ndarray, spacing: np.ndarray, origin: np.ndarray, ends: np.ndarray) -> tuple:
    """Surface, centreline on a mesh decimated by 90%, and sections. It is told where the ends are."""
    image = vtk.vtkImageData()
    image.SetDimensions(*mask.shape[::-1])
    image.SetSpacing(*spacing[::-1])
    image.SetOrigin(*origin)
    image.GetPointData().SetScalars(numpy_support.numpy_to_vtk(mask.ravel()))
    surface = execute("vmtkMarchingCubes", Image=image, Level=0.5).Surface
    surface = execute("vmtkSurfaceSmoothing", Surface=surface, NumberOfIterations=30, PassBand=0.01).Surface
    coarse = execute("vmtkSurfaceDecimation", Surface=surface, TargetReduction=0.9).Surface
    seeds = {"SeedSelectorName": "pointlist", "SourcePoints": list(ends[0]), "TargetPoints": list(ends[1])}
    line = execute(
        "vmtkCenterlines", Surface=coarse, Resampling=1, ResamplingStepLength=1.0, **seeds
    ).Centerlines
    line = execute("vmtkCenterlineSmoothing", Centerlines=line, NumberOfSmoothingIterations=100).Centerlines
    line = execute("vmtkCenterlineSections", Surface=surface, Centerlines=line).Centerlines
    diameters = line.GetPointData().GetArray("CenterlineSectionMaxSize")
    return numpy_support.vtk_to_numpy(line.GetPoints().GetData()), numpy_support.vtk_to_numpy(diameters)


if __name__ == "__main__":
    given = dict(np.load(sys.argv[1]))
    start = time.perf_counter()
    points, diameters = profile(**given)
    np.savez(sys.argv[2], points=points, diameters=diameters, seconds=time.perf_counter() - start)
