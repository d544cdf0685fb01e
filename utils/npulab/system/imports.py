"""Calls a function at the moment a package is first imported."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable, Collection, Sequence
from types import ModuleType


class ImportHook(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Calls `callback` in place of the first import of any of `names`. The callback may do that import."""

    def __init__(self, names: Collection[str], callback: Callable[[], object]) -> None:
        self.names, self.callback = names, callback

    def install(self) -> None:
        if any(name in sys.modules for name in self.names):
            self.callback()
        else:
            sys.meta_path.insert(0, self)

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name in self.names else None

    def exec_module(self, module: ModuleType) -> None:
        # The import statement returns whatever is in sys.modules afterwards, and not this empty module.
        del sys.modules[module.__name__]
        self.remove()
        try:
            self.callback()
        except BaseException:
            sys.meta_path.insert(0, self)  # Running the cell again must give the same error.
            raise
        importlib.import_module(module.__name__)
