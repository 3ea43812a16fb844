"""Builds folders of csrc/ with GCC's AddressSanitizer and UndefinedBehaviorSanitizer, and runs tests on them.

    python tests/ops/asan.py [FOLDER ...] [-- PYTEST ARGUMENTS]

The default is every folder and tests/ops. The installed modules are left alone. The warp's CUDA kernels are
built too, against cuda_on_cpu/, and tested as the device "emulated-cuda".
"""

import importlib.util
import os
import runpy
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "asan"
EMULATED = {"warp"}
COMPILER = [os.environ.get("CXX", "g++"), "-fopenmp", "-fsanitize=address,undefined,float-cast-overflow"]
INCLUDES = [
    ROOT / "csrc",
    Path(__file__).parent / "cuda_on_cpu",
    pybind11.get_include(),
    sysconfig.get_path("include"),
]
FLAGS = ["-std=c++17", "-O1", "-g1", "-fPIC", "-fvisibility=hidden", "-fno-sanitize-recover=all"]
# Checks by call instead of inline code: the kernels are unrolled, and would take minutes to compile.
FLAGS += [
    "--param=asan-instrumentation-with-call-threshold=0",
    "-fno-sanitize=null,pointer-overflow,object-size,vptr",
]


def compile_source(source):
    folder = source.parent.name
    target = BUILD / f"{folder}-{source.name}.o"
    inputs = [source, Path(__file__), *ROOT.glob("csrc/*/*.h"), *INCLUDES[1].iterdir()]
    if not target.exists() or target.stat().st_mtime < max(path.stat().st_mtime for path in inputs):
        options = [*FLAGS, *(f"-I{path}" for path in INCLUDES), *["-DMEDENGINE_CUDA"] * (folder in EMULATED)]
        subprocess.run([*COMPILER, *options, "-x", "c++", "-c", source, "-o", target], check=True)
    return target


def build(folder):
    patterns = ["*.cpp", "*.cu"] if folder in EMULATED else ["*.cpp"]
    sources = [path for pattern in patterns for path in (ROOT / "csrc" / folder).glob(pattern)]
    BUILD.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compile_source, sources))
    subprocess.run([*COMPILER, "-shared", *objects, "-o", BUILD / f"{folder}.so"], check=True)


def load(folder, name):
    spec = importlib.util.spec_from_file_location(name, BUILD / f"{folder}.so")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    package, _, leaf = name.rpartition(".")
    setattr(importlib.import_module(package), leaf, sys.modules[name])


def restart_with_sanitizer(folders):
    """Python is not built with the sanitizer, so its library has to be loaded before Python starts."""
    libraries = [
        subprocess.check_output([COMPILER[0], f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    settings = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",
        "MEDENGINE_SANITIZED": "1",
    }
    if "warp" in folders:
        settings["MEDENGINE_CUDA_ON_CPU"] = "1"
    os.execve(
        sys.executable, [sys.executable, *sys.argv], os.environ | settings | {"CUDA_VISIBLE_DEVICES": ""}
    )


def main():
    arguments = sys.argv[1:]
    split = arguments.index("--") if "--" in arguments else len(arguments)
    modules = runpy.run_path(str(ROOT / "setup.py"))["MODULES"]
    folders = arguments[:split] or list(modules)
    if unknown := set(folders) - modules.keys():
        sys.exit(f"no such folder in setup.py: {', '.join(unknown)}")
    if "MEDENGINE_SANITIZED" not in os.environ:
        for folder in folders:
            build(folder)
        restart_with_sanitizer(folders)
    for folder in folders:
        load(folder, modules[folder])
    import pytest

    # A sanitizer's report goes straight to the file descriptor, just before it ends the process.
    sys.exit(pytest.main(["--capture=sys", *(arguments[split + 1 :] or [str(ROOT / "tests" / "ops")])]))


if __name__ == "__main__":
    main()
