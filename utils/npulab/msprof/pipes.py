"""The pipes that the profiler reports on, and which of them bounds a kernel."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from npulab.language import tr
from npulab.msprof import PIPE_NAMES

BUSY = 0.5
"""A pipe bounds a kernel only if it works for at least this share of the time. A rule of thumb."""
SHORT_US = 5.0
"""Below this, a kernel with no busy pipe spends its time on starting and stopping."""
COMMUNICATION = ("HCCL", "COMMUNICATION")


@dataclass(frozen=True)
class Pipe:
    column: str
    core: str
    label: str
    bound: str


def _pipes(core: str, prefix: str, *names: str) -> list[Pipe]:
    labels = {"vec": tr("vector"), "mac": tr("cube"), "fixpipe": "FixPipe", "scalar": tr("scalar")}
    return [Pipe(f"{prefix}{x}_ratio", core, labels.get(x, x.upper()), PIPE_NAMES[x]) for x in names]


PIPES = (
    *_pipes(tr("vector core"), "aiv_", "mte2", "vec", "mte3", "scalar"),
    *_pipes(tr("cube core"), "aic_", "mte2", "mte1", "mac", "fixpipe", "scalar"),
    # Chips before the 910B have both units in one core, and their columns have no prefix.
    *_pipes(tr("AI core"), "", "mte2", "mte1", "mac", "vec", "mte3", "scalar"),
)
CORE_TIME = {"vector core": "aiv_time_us", "cube core": "aic_time_us"}
"""A ratio is a share of its own core's time, which these columns give."""


def blank_idle_cores(kernels: pd.DataFrame) -> None:
    """The profiler writes zeros for a kind of core that took no part. Those are no measurements."""
    for core in {pipe.core for pipe in PIPES}:
        columns = [pipe.column for pipe in PIPES if pipe.core == core and pipe.column in kernels]
        if columns:
            kernels.loc[~(kernels[columns] > 0).any(axis=1), columns] = np.nan


def summarise(kernels: pd.DataFrame, by: str = "name") -> pd.DataFrame:
    """Totals for each name or type, longest first, with ratios weighted by time, and the `bound`."""
    keys = kernels.groupby([by, "core"], sort=False).ngroup()
    duration = kernels["duration_us"]
    groups = duration.groupby(keys, sort=False)
    summary = groups.agg(calls="size", total_us="sum", median_us="median")
    columns = [name for name in (*(pipe.column for pipe in PIPES), *CORE_TIME.values()) if name in kernels]
    if columns:
        values = kernels[columns]
        weighted = values.mul(duration, axis=0).groupby(keys, sort=False).sum()
        summary[columns] = weighted / values.notna().mul(duration, axis=0).groupby(keys, sort=False).sum()
    summary = pd.concat(
        [kernels.loc[~keys.duplicated(), [by, "core"]].reset_index(drop=True), summary], axis=1
    )
    summary["bound"] = _bounds(summary)
    summary = summary.drop(columns=list(CORE_TIME.values()), errors="ignore")
    return summary.sort_values(["total_us", by], ascending=[False, True], ignore_index=True)


def ranked(summary: pd.DataFrame) -> pd.DataFrame:
    """Without communication: waiting for other devices often takes a hundred times as long as any kernel."""
    talk = summary["core"].isin(COMMUNICATION)
    return summary if talk.all() else summary[~talk]


def _bounds(summary: pd.DataFrame) -> np.ndarray:
    # Where both kinds of core work, one that finishes early cannot be the limit, however busy it was.
    times = summary.reindex(columns=list(CORE_TIME.values()))
    shares = times.div(times.max(axis=1), axis=0).fillna(1)
    ratios = summary.reindex(columns=[pipe.column for pipe in PIPES])
    for pipe in PIPES:
        if pipe.core in CORE_TIME:
            ratios[pipe.column] *= shares[CORE_TIME[pipe.core]]
    busy = ratios.fillna(-1).to_numpy()
    verdicts = [
        (summary["core"].isin(COMMUNICATION), tr("communication")),
        (summary["core"] == "AI_CPU", "AI CPU"),
        (busy.max(axis=1) < 0, tr("not recorded")),
        (busy.max(axis=1) >= BUSY, np.array([pipe.bound for pipe in PIPES], object)[busy.argmax(axis=1)]),
        (summary["median_us"] < SHORT_US, tr("start-up cost")),
    ]
    # As objects: an array of strings would keep only the English of a message.
    whens, whats = zip(*verdicts, (np.True_, tr("no busy pipe")), strict=True)
    return np.select(whens, [np.array(what, object) for what in whats])
