"""An NVIDIA GPU, through upstream Triton."""

import os
import warnings

import torch

from npulab.backends.device import DeviceBackend
from npulab.language import tr
from npulab.system import paths
from npulab.triton_ascend import installation, patches
from npulab.versions import UPSTREAM_TRITON


class CudaBackend(DeviceBackend):
    name = "cuda"
    speaks_ascend = False

    def __init__(self) -> None:
        super().__init__()
        os.environ.setdefault("CUDA_CACHE_PATH", str(paths.cache("cuda")))
        # The cube unit multiplies float32 in full precision; a GPU would round to TF32 unless told.
        os.environ.setdefault("TRITON_F32_DEFAULT", "ieee")
        remedy = tr("Run `pip install '{triton}'`, or set NPULAB_BACKEND=cpu.").format(triton=UPSTREAM_TRITON)
        installation.require_loadable("cuda", remedy)
        self.blind = patches.install()
        # Triton 3.7 deprecates block pointers. Ascend keeps them, and a warning would land in every lesson.
        warnings.filterwarnings("ignore", message=".*(make_block_ptr|[Bb]lock pointer).*")
        self.device = torch.device("cuda", torch.cuda.current_device())
        properties = torch.cuda.get_device_properties(self.device)
        self.device_name = properties.name
        # These size a grid. A multiprocessor needs several small programs at once to keep memory busy.
        self.cube_cores = properties.multi_processor_count
        self.vector_cores = 8 * self.cube_cores

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.device)
