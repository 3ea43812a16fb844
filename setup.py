"""Builds one extension module per folder of csrc/, with its CUDA part when nvcc is found."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension, build_ext
from setuptools import setup

MODULES = {
    "deeds": "medengine_registration._kernels",
    "sweep": "medengine._native.sweep",
    "warp": "medengine._native.warp",
}
# MEDENGINE_CUDA=0 builds without CUDA on a machine that has nvcc.
NVCC = shutil.which("nvcc") if os.environ.get("MEDENGINE_CUDA") != "0" else None
# Machine code for Ampere and Hopper; PTX lets the driver compile for Turing and for later cards.
ARCHITECTURES = [
    "-gencode=arch=compute_75,code=compute_75",
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_90,code=sm_90",
]
# The two math flags let loops with selects be vectorised; NaN and infinity keep their meaning. Without the
# last flag GCC 12 takes some of its own loop addressing for null accesses and drops the calls to those loops.
OPTIMISE = ["-O3", "-fno-math-errno", "-fno-trapping-math", "-fno-delete-null-pointer-checks"]
OPENMP = ["-fopenmp"] if sys.platform == "linux" else []


def files(folder: str, pattern: str) -> list[str]:
    return sorted(str(path) for path in Path("csrc", folder).glob(pattern))


def cuda_library_folders(nvcc: str) -> list[str]:
    """Ask nvcc where it links from: it may be a wrapper script far from its toolkit."""
    plan = subprocess.run([nvcc, "--dryrun", "none.cu"], capture_output=True, text=True, check=True).stderr
    line = next(line for line in plan.splitlines() if line.startswith("#$ LIBRARIES="))
    return [word.strip('"')[2:] for word in line.split() if word.strip('"').startswith("-L")]


class BuildWithCuda(build_ext):
    def build_extension(self, ext: Pybind11Extension) -> None:
        kernels = [name for name in ext.depends if name.endswith(".cu")]
        if NVCC and kernels:
            ext.extra_objects += [self.compile_kernel(NVCC, name, ext.depends) for name in kernels]
            ext.define_macros.append(("MEDENGINE_CUDA", "1"))
            ext.library_dirs += cuda_library_folders(NVCC)
            ext.libraries += ["cudart_static", "dl", "rt", "pthread"]
        super().build_extension(ext)

    def compile_kernel(self, nvcc: str, source: str, depends: list[str]) -> str:
        target = Path(self.build_temp, source).with_suffix(".cu.o")
        newest = max(Path(name).stat().st_mtime for name in depends)
        if self.force or not target.exists() or target.stat().st_mtime < newest:
            target.parent.mkdir(parents=True, exist_ok=True)
            flags = ["-O3", "-std=c++17", "--expt-relaxed-constexpr", "--threads=0", "-Icsrc"]
            host = "-Xcompiler=-fPIC,-fvisibility=hidden"
            subprocess.run([nvcc, *flags, *ARCHITECTURES, host, "-c", source, "-o", target], check=True)
        return str(target)


def extension(folder: str, module: str) -> Pybind11Extension:
    return Pybind11Extension(
        module,
        files(folder, "*.cpp"),
        depends=files(folder, "*.h") + files(folder, "*.cu") + files("common", "*.h"),
        include_dirs=["csrc"],
        cxx_std=17,
        extra_compile_args=[*OPTIMISE, *OPENMP],
        extra_link_args=list(OPENMP),
    )


if __name__ == "__main__":
    with ParallelCompile():
        setup(
            ext_modules=[extension(folder, module) for folder, module in MODULES.items()],
            cmdclass={"build_ext": BuildWithCuda},
        )
