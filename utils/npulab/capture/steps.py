"""Operators and launches that are kept for later. A dry run and a captured graph both have such steps."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from npulab.pytorch.tensors import map_tensors, storages_of, tensors_in

Storages = set[torch.UntypedStorage]


class Step:
    """It holds views of its own, so the user may change the shapes of their tensors, or drop them."""

    def __init__(
        self, work: functools.partial[Any], changes: Sequence[torch.Tensor], result: Any = (), reads: Any = ()
    ) -> None:
        """The step computes its values into `result`. `reads` adds tensors that `work` holds in wrappers."""
        self._work = work.func
        self._held = map_tensors(lambda tensor: tensor.data, (work.args, work.keywords, result))
        self.tensors = list(tensors_in(self._held))
        self.writes = storages_of([*changes, result])
        self.touches = storages_of([self.tensors, reads]) | self.writes

    def run(self) -> None:
        args, keywords, result = self._held
        with torch._C.DisableTorchFunction(), torch._C._DisableAutocast(), torch.inference_mode():
            computed = self._work(*args, **keywords)
            for target, value in zip(tensors_in(result), tensors_in(computed), strict=False):
                target.copy_(value)
