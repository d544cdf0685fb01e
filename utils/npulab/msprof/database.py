"""Reads the kernels in a profiler's SQLite file. The tables are those of msprof's documentation of its db format."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd

from npulab.language import tr
from npulab.msprof import ProfileError
from npulab.msprof.pipes import PIPES

_TEXTS = {"name": "name", "opType": "type", "taskType": "core"}
_INPUTS = {"inputShapes": "input_shapes", "inputDataTypes": "input_dtypes"}
_TIMES = (
    "(endNs - startNs) / 1000.0 AS duration_us, printf('%d.%03d', startNs / 1000, startNs % 1000) AS start_us"
)


def read_database(file: Path) -> pd.DataFrame:
    """The same columns as a CSV file gives, in the order in which the kernels started."""
    try:
        with closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            kernels = _read(database, file)
    except (sqlite3.Error, pd.errors.DatabaseError, ValueError, TypeError) as error:
        if isinstance(error, ProfileError):
            raise
        raise ProfileError(
            tr("{file} is cut off or damaged: {error}").format(file=file, error=error)
        ) from None
    if kernels.empty or not (kernels["duration_us"] >= 0).all():
        raise ProfileError(
            tr("{file} has no timed kernel, or one that ends before it starts.").format(file=file)
        )
    return kernels


def _read(database: sqlite3.Connection, file: Path) -> pd.DataFrame:
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    if not {"TASK", "COMPUTE_TASK_INFO", "STRING_IDS"} <= tables:
        raise ProfileError(
            tr(
                "{file} is a database with no table of kernels. Pass ascend_pytorch_profiler*.db or msprof_*.db."
            ).format(file=file)
        )
    strings = dict(database.execute("SELECT id, CAST(value AS TEXT) FROM STRING_IDS"))
    rows = pd.read_sql(
        f"SELECT info.*, deviceId AS device, startNs, {_TIMES} "
        "FROM COMPUTE_TASK_INFO info JOIN TASK USING (globalTaskId)",
        database,
    )
    # Newer versions count cores in blockNum, and use blockDim for something else.
    rows["blocks"] = rows["blockNum"] if "blockNum" in rows else rows.get("blockDim")
    if "COMMUNICATION_OP" in tables:
        talk = pd.read_sql(
            f"SELECT opName AS name, opType, startNs, {_TIMES} FROM COMMUNICATION_OP", database
        )
        strings[-1] = "COMMUNICATION"
        rows = pd.concat([rows, talk.assign(taskType=-1)], ignore_index=True)
    names = {**_TEXTS, **_INPUTS}
    kernels = (
        rows.reindex(columns=list(names))
        .map(lambda id: (strings.get(id) or "").strip('"'))
        .rename(columns=names)
    )
    numbers = ["duration_us", "blocks", "device"]
    kernels = kernels.astype(object).join(rows[numbers].astype(float)).join(rows["start_us"])
    if "TASK_PMU_INFO" in tables:
        counters = pd.read_sql("SELECT globalTaskId, name, value FROM TASK_PMU_INFO", database)
        wanted = counters.assign(name=counters["name"].map(strings))
        wanted = wanted[wanted["name"].isin([pipe.column for pipe in PIPES])]
        ratios = wanted.astype({"value": float}).pivot_table("value", "globalTaskId", "name")
        kernels = kernels.join(ratios.reindex(rows["globalTaskId"]).set_axis(rows.index))
    return kernels.loc[rows["startNs"].sort_values(kind="stable").index]
