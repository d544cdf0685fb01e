"""Stands in for the profiler. A kernel "takes" as many microseconds as the number of its step."""

import csv
import os
import subprocess
from enum import Enum
from pathlib import Path
from types import SimpleNamespace

from . import _chip

ProfilerActivity = Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = Enum("ProfilerLevel", "Level0 Level1")
AiCMetrics = Enum("AiCMetrics", "AiCoreNone PipeUtilization")
ExportType = Enum("ExportType", "Db Text")
profiles = []
"""Every `profile` that was made, for tests to inspect."""


class _ExperimentalConfig:
    def __init__(self, profiler_level=None, aic_metrics=None, *, export_type=None):
        self.profiler_level, self.aic_metrics, self.export_type = profiler_level, aic_metrics, export_type


def schedule(wait, active, warmup=0, repeat=0, skip_first=0):
    return SimpleNamespace(wait=wait, active=active, warmup=warmup, repeat=repeat, skip_first=skip_first)


def tensorboard_trace_handler(dir_name=None, worker_name=None, analyse_flag=True, async_mode=False):
    def save(recorded):
        # The real one prints from this process and from those that it starts.
        print("[INFO] profiler.py: Start parsing profiling data", flush=True)
        subprocess.run("echo parsing; echo parsing >&2", shell=True, check=True)
        fault = os.environ.get("STANDIN_FAULT")
        if fault == "no-msprof":
            print("[ERROR] profiler.py: Export CANN Profiling data failed! msprof command not found!")
        elif recorded.rows:
            folder = Path(dir_name, "host_1_20260101000000000_ascend_pt", "ASCEND_PROFILER_OUTPUT")
            folder.mkdir(parents=True)
            header = [
                "Step Id",
                "Name",
                "Accelerator Core",
                "Duration(us)",
                "aiv_vec_ratio",
                "aiv_mte2_ratio",
                "Start Time(us)",
            ]
            with (folder / "kernel_details.csv").open("w", newline="") as file:
                csv.writer(file).writerows(row[fault == "no-steps" :] for row in [header, *recorded.rows])

    return save


class profile:
    def __init__(
        self,
        *,
        activities=None,
        schedule=None,
        on_trace_ready=None,
        record_shapes=False,
        experimental_config=None,
    ):
        self.activities, self.schedule, self.on_trace_ready = activities, schedule, on_trace_ready
        self.record_shapes, self.experimental_config = record_shapes, experimental_config
        self.step_num, self.rows = 0, []
        profiles.append(self)

    def __enter__(self):
        _chip.finished.clear()
        _chip.queued.clear()
        _chip.profiling = True
        return self

    def __exit__(self, *error):
        _chip.profiling = False

    def step(self):
        """Records only the kernels that were waited for. The others may still be running."""
        first = self.schedule.skip_first + self.schedule.wait + self.schedule.warmup
        if self.step_num >= first:
            for name in _chip.finished:
                row = [
                    self.step_num,
                    name,
                    "AI_VECTOR_CORE",
                    self.step_num,
                    0.25,
                    0.75,
                    1000 * len(self.rows),
                ]
                # One launch of PyPTO shows as three rows that overlap in time.
                self.rows += [row] * (3 if name.startswith("PYPTO_") else 1)
        _chip.finished.clear()
        _chip.queued.clear()
        self.step_num += 1
        if self.step_num == first + self.schedule.active:
            _chip.read_cann_version()
            self.on_trace_ready(self)
