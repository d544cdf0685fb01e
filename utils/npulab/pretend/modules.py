"""Puts `torch_npu`, `torch.npu` and CANN's query of the chip where `import` finds them."""

import dis
import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any, NoReturn

import torch

from npulab import chips, versions
from npulab.pretend import device, formats, graphs, npu, operators, profiler
from npulab.system import paths
from npulab.triton_ascend import patches

_BY_NAME = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")


def install() -> None:
    device.library()  # If it cannot be built, nothing has changed yet.
    utils = _module("torch_npu.npu.utils", **_offered(npu))
    devices = _module("torch_npu.npu", **_offered(npu), **_offered(graphs), utils=utils)
    device.install(devices)
    _module(
        "torch_npu",
        __version__=f"{versions.STACKS[0].torch}+pretend",
        npu=devices,
        profiler=_module("torch_npu.profiler", **_offered(profiler)),
        # The real one teaches torch.compile about the NPU. Our device does that itself.
        _inductor=_module("torch_npu._inductor"),
        **_offered(operators),
        **_offered(formats),
    )
    vars(torch.ops.npu).update(_offered(operators))
    patches.on_call.append(formats.refuse_nz)
    for package in ("tbe", "asc_op_compile_base"):  # CANN has had both names for it.
        if not find_spec(package):
            queries = {"get_soc_spec": _figure, "set_current_compile_soc_info": npu.init}
            platform = _module(f"{package}.common.platform", **queries)
            _module(package, common=_module(f"{package}.common", platform=platform))
    sys.meta_path.append(_Submodules())
    # triton.runtime.libentry would keep its tuning results in the home folder, for a real NPU to find.
    os.environ.setdefault("FLAGGEMS_CACHE_DIR", str(paths.cache("libentry")))


def _figure(name: str) -> int:
    """A buffer's size in bytes."""
    sizes = {f"{buffer}_SIZE": size for buffer, size in chips.DEFAULT.series.buffers.items()}
    if name not in sizes:
        raise _unavailable(f"get_soc_spec({name!r})")
    return sizes[name]


def _offered(module: Any) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.OFFERED.split()}


def _unavailable(name: str) -> AttributeError:
    return AttributeError(
        f"{name} is not available without an NPU: npulab does not emulate it. If it is an "
        "operator, write it with torch's own."
    )


class _Partial(ModuleType):
    """A module of which we have only some names. Code may import or mention the others, and fails if it calls one."""

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _unavailable(self.__name__)

    def __or__(self, other: object) -> "_Partial":
        """As in the annotation `torch.npu.MemPool | None`."""
        return self

    __ror__ = __or__

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (type(self.__name__, (), {"__new__": lambda *args, **kwargs: self()}),)

    def __getattr__(self, member: str) -> "_Partial":
        # `hasattr` and `getattr` get the truth, so that a program can take its own way round.
        caller = sys._getframe(1)
        if member.startswith("__") or dis.opname[caller.f_code.co_code[caller.f_lasti]] not in _BY_NAME:
            raise _unavailable(f"{self.__name__}.{member}")
        return _Partial(f"{self.__name__}.{member}")


def _module(name: str, **members: Any) -> ModuleType:
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, _Submodules(), is_package=True))  # type: ignore[arg-type]
    vars(module).update(members)
    return module


class _Submodules:
    """Finds and loads any submodule of torch_npu."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name == "torch_npu.contrib.transfer_to_npu":
            raise _unavailable(name)  # Importing it is its whole use.
        return ModuleSpec(name, self, is_package=True) if name.startswith("torch_npu.") else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Partial(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """There is no code to run."""
