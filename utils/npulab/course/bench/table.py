"""A benchmark run as Markdown that also reads well in a terminal."""

from collections.abc import Iterator

from npulab.course.bench.results import COMPILED, EAGER, KERNEL, Result
from npulab.course.bench.suite import SUITE

_HEADER = ("kernel", "inputs", "median µs", "rate", "share of copy", "vs eager torch", "vs torch.compile")


def markdown(result: Result) -> str:
    table = _table([_HEADER, *(_row(result, name) for name in result.measurements)])
    remarks = "\n".join(f"- {remark}" for remark in _remarks(result))
    return "\n\n".join(part for part in (_heading(result), table, remarks) if part) + "\n"


def _has_targets(result: Result) -> bool:
    """They were set for an H100, and mean nothing elsewhere."""
    return "H100" in result.device


def _heading(result: Result) -> str:
    versions = ", ".join(f"{package} {version}" for package, version in result.versions.items())
    lines = [f"Measured on {result.device}, {result.date[:10]}, with {versions}."]
    if result.backend == "cpu":
        lines.append("These are host times of an executor, on small inputs. They are no guide to NPU speed.")
    lines.append(f"A plain copy moves {result.copy_bytes_per_us / 1e3:,.0f} GB/s, read plus written.")
    if _has_targets(result):
        lines.append("Targets are in brackets.")
    return "\n".join(lines)


def _row(result: Result, name: str) -> tuple[str, ...]:
    measurement = result.measurements[name]
    time = measurement.times[KERNEL].median_us
    if measurement.operations:
        rate = f"{measurement.operations / time / 1e6:.3g} TFLOP/s"
    else:
        rate = f"{measurement.bytes_moved / time / 1e3:,.4g} GB/s"
    targets = SUITE.get(name) if _has_targets(result) else None
    share = _cell(
        result.share_of_copy(measurement), targets.min_share if targets else None, "{:.1%}", "{:.0%}"
    )
    speedups = (
        _cell(
            measurement.speedup(rival),
            targets.min_speedup.get(rival) if targets else None,
            "{:#.3g}x",
            "{:g}x",
        )
        for rival in (EAGER, COMPILED)
    )
    return (name, measurement.inputs, f"{time:,.1f}", rate, share, *speedups)


def _cell(value: float | None, target: float | None, value_form: str, target_form: str) -> str:
    if value is None:
        return "-"
    if target is None:
        return value_form.format(value)
    return f"{value_form.format(value)} ({target_form.format(target)}){' MISS' if value < target else ''}"


def _remarks(result: Result) -> Iterator[str]:
    for name, measurement in result.measurements.items():
        for rival, time in measurement.times.items():
            if rival not in (KERNEL, EAGER, COMPILED):
                speedup = measurement.speedup(rival)
                yield f"{name} runs at {speedup:#.3g}x the speed of {rival} ({time.median_us:,.1f} µs)."
        for rival, why in measurement.untimed.items():
            yield f"{name}: {rival} was not timed. {why}"
    for name, why in result.failures.items():
        yield f"{name} FAILED, and was not timed. {why}"


def _table(rows: list[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    ruled = [rows[0], tuple("-" * width for width in widths), *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in ruled)
