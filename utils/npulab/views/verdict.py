"""Shows a verdict at once: as HTML in a notebook, and as text anywhere else."""

from dataclasses import replace
from typing import Any

from npulab.checking.attempt import Attempt
from npulab.checking.check import Checked, trace_of
from npulab.checking.trace import Trace
from npulab.errors import KernelError
from npulab.language import tr
from npulab.views.display import notebook_shell, with_twin
from npulab.views.notes import Tone, note

_TONES: dict[str, Tone] = {"passed": "good", "expected": "bad", "skipped": "note", "unchecked": "todo"}


def show_check(result: Checked) -> None:
    trace = trace_to_show(result.error, result.attempt)
    if result.status != "failed":
        error = str(result.error or "")
        show(repr(result), _TONES[result.status], result.headline, result.detail, error, trace)
    elif trace:
        show(f"<trace of {result.name}>", "bad", tr("What the programs touched"), trace=trace)


def trace_to_show(error: KernelError | None, attempt: Attempt | None) -> Trace | None:
    """A trace of the failing call, where one helps and can be shown."""
    if not (error and attempt and notebook_shell() and (trace := trace_of(error, attempt))):
        return None
    return replace(trace, error=None)


def show(
    text: str,
    tone: Tone,
    headline: str,
    detail: str = "",
    block: str = "",
    trace: Trace | None = None,
    metadata: dict[str, Any] | None = None,
) -> None:
    """`text` is all that nbval compares, so it must be the same on every back end."""
    if not notebook_shell():
        print(f"{headline} {detail}\n{block}".strip())
        return
    from IPython.display import display

    def render() -> dict[str, Any]:
        html = note(tone, headline, detail, block=block)
        if trace:
            from npulab.views.style import img
            from npulab.views.trace import draw

            html += img(draw(trace).png, tr("Which program touched which element"))
        return {"text/html": html}

    display({"text/plain": text, **with_twin(render)}, metadata=metadata, raw=True)
