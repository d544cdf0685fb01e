"""Compiles C++ against the installed torch."""

import os
import subprocess

from npulab.errors import SetupError
from npulab.language import tr


def compile_flags() -> list[str]:
    import torch
    from torch.utils.cpp_extension import include_paths

    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    # Recent torch headers need C++20, which older compilers know only as C++2a.
    return ["-std=c++2a", "-fPIC", abi, *(f"-isystem{headers}" for headers in include_paths())]


def link_flags() -> list[str]:
    from torch.utils.cpp_extension import library_paths

    return ["-shared", *(f"-L{folder}" for folder in library_paths()), "-lc10", "-ltorch_cpu"]


def gxx(*arguments: str | os.PathLike[str]) -> None:
    done = subprocess.run(["g++", *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode:
        tail = "\n".join(done.stderr.splitlines()[-15:])
        raise SetupError(tr("g++ failed. It ended with:\n{tail}").format(tail=tail))
