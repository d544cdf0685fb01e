"""A progress bar in a notebook. Its plain text never changes, because nbval compares it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from npulab.language import tr
from npulab.views.display import notebook_shell
from npulab.views.notes import text

T = TypeVar("T")
_NOTHING = "<span></span>"


@contextmanager
def showing(first: str = _NOTHING) -> Iterator[Callable[[str], None]]:
    """Yields a function that shows other HTML in place of `first`. At the end of the block none is left."""
    if not notebook_shell():
        yield lambda html: None
        return
    from IPython.display import display

    def bundle(html: str) -> dict[str, str]:
        return {"text/plain": "<progress>", "text/html": html}

    handle = display(bundle(first), raw=True, display_id=True)
    try:
        yield lambda html: handle.update(bundle(html), raw=True)
    finally:
        handle.update(bundle(_NOTHING), raw=True)


@contextmanager
def counting(total: int, at_most: bool = False) -> Iterator[Callable[[int], None]]:
    """Yields a function that shows how many trials are done. With `at_most`, they may end early."""
    words = tr("simulated {done} of at most {total}") if at_most else tr("simulated {done} of {total}")

    def bar(done: int) -> str:
        label = text(words.format(done=done, total=total))
        return f'<progress value="{done}" max="{total}"></progress> {label}'

    with showing(bar(0)) as show:
        yield lambda done: show(bar(done))


def track(trials: Sequence[T]) -> Iterator[T]:
    with counting(len(trials)) as show:
        for done, trial in enumerate(trials, 1):
            yield trial
            show(done)
