"""Builds src_pyx/kernels.pyx into one module for each instruction set and precision.

Two environment variables are for working on bpcore:

BPCORE_BUILD_ONLY  comma-separated modules to build, such as "avx2_float32"
BPCORE_SANITIZE    if set, build with bounds checks, AddressSanitizer and UBSan
"""

import os
import platform
import sys
import sysconfig
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SANITIZE = bool(os.environ.get("BPCORE_SANITIZE"))
GENERATED = Path("build", "generated-checked" if SANITIZE else "generated")
PRECISIONS = {"float32": 4, "float64": 8}

INSTRUCTION_FLAGS = {
    "unix": {"avx512": ["-mavx512f", "-mavx512dq", "-mfma"], "avx2": ["-mavx2", "-mfma"]},
    "msvc": {"avx512": ["/arch:AVX512"], "avx2": ["/arch:AVX2"]},
}
# No fast math: it would delete the NaN checks. No contraction, so each FMA is a written one.
UNIX_FLAGS = ["-O3", "-g0", "-fno-wrapv", "-ffp-contract=off", "-fno-math-errno"]
# The tiles keep their sums in registers only if inlining and unrolling are certain.
UNIX_INLINING = "-DCYTHON_INLINE=inline __attribute__((always_inline))"
GCC_UNROLLING = ["--param=max-completely-peeled-insns=2000", "--param=max-peel-branches=200"]
SANITIZER_FLAGS = ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def instruction_sets() -> list[str]:
    if sys.platform == "darwin":
        # A universal Python would ask for two architectures, and no kernel suits both.
        os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
    target = os.environ.get("ARCHFLAGS") or sysconfig.get_platform()
    is_x86, is_arm = (
        "x86_64" in target or "amd64" in target,
        "arm64" in target or "aarch64" in target,
    )
    if sys.maxsize < 2**32 or is_x86 == is_arm:
        return ["plain"]
    return ["avx512", "avx2", "sse2", "plain"] if is_x86 else ["neon", "plain"]


def translate(module: str) -> Extension:
    """Run Cython on one source, and return the extension that holds its C file."""
    directives = {
        "language_level": 3,
        "boundscheck": SANITIZE,
        "initializedcheck": SANITIZE,
        "wraparound": False,
        "cdivision": True,
        "binding": False,
        "auto_pickle": False,
    }
    source = f"src_pyx/{module.rpartition('.')[2]}.pyx"
    extension = Extension(module, [source], include_dirs=["src_pyx"])
    return cythonize([extension], build_dir=str(GENERATED), compiler_directives=directives)[0]


def variant(source: Path, instruction_set: str, precision: str) -> Extension:
    """Wrap the kernels' C file in one that names the module and picks its vector type."""
    name = f"{instruction_set}_{precision}"
    wrapper = source.with_name(f"{name}.c")
    text = (
        f"#define BPCORE_{instruction_set.upper()}\n"
        f"#define REAL_BYTES {PRECISIONS[precision]}\n"
        f"#define PyInit_kernels PyInit_{name}\n"
        f'#include "{source.name}"\n'
    )
    if not wrapper.exists() or wrapper.read_text() != text:
        wrapper.write_text(text)
    return Extension(
        f"bpcore._kernels.{name}",
        [wrapper.as_posix()],
        include_dirs=["src_pyx", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_23_API_VERSION")],
        depends=[source.as_posix(), "src_pyx/simd.h", "src_pyx/cpu.h"],
    )


def extensions() -> list[Extension]:
    source = Path(translate("bpcore._kernels.kernels").sources[0])
    only = os.environ.get("BPCORE_BUILD_ONLY")
    return [translate("bpcore._kernels.cpu"), translate("bpcore.capi")] + [
        variant(source, instruction_set, precision)
        for instruction_set in instruction_sets()
        for precision in PRECISIONS
        if not only or f"{instruction_set}_{precision}" in only.split(",")
    ]


class BuildKernels(build_ext):
    """Adds the flags, which depend on a compiler that is known only now."""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extension(self, extension: Extension) -> None:
        family = "msvc" if self.compiler.compiler_type == "msvc" else "unix"
        instruction_set = extension.name.rpartition(".")[2].partition("_")[0]
        flags = list(INSTRUCTION_FLAGS[family].get(instruction_set, []))
        if family == "msvc":
            flags += ["/O2", "/fp:precise", "/std:c11", "/DCYTHON_INLINE=__forceinline"]
        elif SANITIZE:
            flags += UNIX_FLAGS + SANITIZER_FLAGS
            extension.extra_link_args = SANITIZER_FLAGS
        else:
            flags += [*UNIX_FLAGS, UNIX_INLINING, *GCC_UNROLLING]
        extension.extra_compile_args = flags
        super().build_extension(extension)


setup(ext_modules=extensions(), cmdclass={"build_ext": BuildKernels})
