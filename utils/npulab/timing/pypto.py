"""The result of PyPTO's own cost model, in the terms of ours."""

from dataclasses import replace

from npulab.chips import CHIPS
from npulab.language import tr
from npulab.pto.estimate import MEGAHERTZ, Estimate
from npulab.timing.prediction import PIPE_NAMES, Bottleneck, Prediction, Roofline

# That model has 24 cube cores, whatever the host.
CHIP = replace(CHIPS["Ascend910B1"], name="PyPTO's model", megahertz=MEGAHERTZ)
_PIPES = {
    "vector": {"MTE_IN": "aiv_mte2", "VECTOR_ALU": "aiv_vec", "MTE_OUT": "aiv_mte3"},
    "cube": {"MTE_IN": "aic_mte2", "MTE1": "aic_mte1", "CUBE": "aic_mac", "MTE_OUT": "aic_fixpipe"},
}


def predict(estimate: Estimate) -> Prediction:
    ratios = {}
    for unit, names in _PIPES.items():
        core = max((core for core in estimate.cores if core.unit == unit), key=lambda core: core.busy)
        for pipe in names.keys() & core.pipes.keys():
            ratios[names[pipe]] = sum(end - start for start, end in core.pipes[pipe]) / estimate.cycles
    if max(core.busy for core in estimate.cores) < estimate.cycles / 2:
        cause = tr("cores that wait for tasks")
    else:
        cause = PIPE_NAMES[max(ratios, key=ratios.__getitem__)[4:]] if ratios else tr("not recorded")
    return Prediction(
        estimate.name,
        CHIP,
        estimate.cycles,
        Roofline.of(CHIP, estimate.bytes_read, estimate.bytes_written, estimate.cube_cycles),
        Bottleneck(cause),
        {pipe: ratio for pipe, ratio in sorted(ratios.items()) if ratio},
        estimate.bytes_read,
        estimate.bytes_written,
        sum(bool(core.tasks) for core in estimate.cores),
        spans=(),
    )
