"""Messages and labels, which a notebook shows in the learner's language.

A message is its English text, so that programs, `str(error)` and nbval see one text. It also keeps its gettext id
and its values, from which `translate` builds the text that is shown.
"""

from __future__ import annotations

import functools
import gettext
import io
import os
import re
import string
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import resources
from pathlib import Path
from typing import Any

ENGLISH = "en"
VARIABLE = "NPULAB_LANG"
_SEAM = re.compile(r"(?<=[，。；：？、）])\0+ \0*|(?<=[一-鿿])(?:\0+ \0*| \0+)(?=[一-鿿，。；：（])|\0")
"""Where two pieces meet, Chinese has no space after a punctuation mark or between two of its characters."""
_Field = tuple[str, "str | None", "str | None"]
"""A name, its format and its conversion. Quoted, because the set-up imports this module under Python 3.9."""
_NO_CATALOG = gettext.NullTranslations()
_chosen: ContextVar[str | None] = ContextVar("language", default=None)


class Message(str):
    """English text that `translate` can give in another language.

    `+`, `format`, `str()` and pickling keep a message. An f-string and all other methods give a plain string.
    """

    translation: Callable[[], str]

    def format(self, /, **values: object) -> str:  # type: ignore[override]
        fields = _fields(self, values)
        return _message("".join(_pieces(self, fields)), _filled, self, fields)

    def __add__(self, other: str) -> str:
        return join("", [self, other]) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> str:
        return join("", [other, self]) if isinstance(other, str) else NotImplemented

    def __str__(self) -> Message:
        return self

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if spec else self


def tr(text: str) -> str:
    """Marks a literal text for translation. Give it values by name: `tr("{n:,} bytes").format(n=n)`."""
    return _message(text, _gettext, text)


def plural(one: str, many: str, count: int, /, **values: object) -> str:
    """The form that fits `count`, which is also the value `{count}`."""
    fields = _fields(one + many, {"count": count, **values})
    template = _message(one if count == 1 else many, _ngettext, one, many, int(count))
    return _message("".join(_pieces(template, fields)), _filled, template, fields)


def join(separator: str, parts: Iterable[object]) -> str:
    """Like `str.join`, but it keeps messages and leaves out empty parts. A separator may be `tr("; ")`."""
    pieces = [piece for text in filter(None, map(str, parts)) for piece in (separator, text)][1:]
    return _message("".join(pieces), _translated, pieces)


def listed(parts: Iterable[object]) -> str:
    """Such as "a, b and c"."""
    *others, last = list(map(str, parts)) or [""]
    if not others:
        return last
    items = functools.reduce(lambda items, item: tr("{items}, {item}").format(items=items, item=item), others)
    return tr("{items} and {last}").format(items=items, last=last)


def capitalized(text: str) -> str:
    """For the start of a sentence."""
    return _message(text[:1].upper() + text[1:], translate, text)


def current() -> str:
    return _chosen.get() or os.environ.get(VARIABLE, ENGLISH)


@contextmanager
def using(language: str) -> Iterator[None]:
    token = _chosen.set(language)
    try:
        yield
    finally:
        _chosen.reset(token)


def catalog_path(name: str, language: str) -> Path:
    return Path(str(resources.files("npulab_lessons")), "locale", language, name).with_suffix(".po")


def translate(text: str) -> str:
    """The text to show. A plain string is the learner's or a vendor's, and stays as it is."""
    return (
        text.translation() if isinstance(text, Message) and _catalog(current()) is not _NO_CATALOG else text
    )


def _message(english: str, translation: Callable[..., str], *arguments: Any) -> Message:
    message = Message(english)
    message.translation = functools.partial(translation, *arguments)
    return message


def _fields(template: str, values: Mapping[str, object]) -> dict[_Field, str]:
    """Values become text at once, so that a message holds no tensor, and any process can unpickle it."""
    formatter = string.Formatter()
    return {
        (name, spec, conversion): format(
            formatter.convert_field(formatter.get_field(name, (), values)[0], conversion), spec or ""
        )
        for _, name, spec, conversion in formatter.parse(template)
        if name is not None
    }


def _pieces(template: str, fields: Mapping[_Field, str]) -> Iterator[str]:
    for literal, name, spec, conversion in string.Formatter().parse(template):
        yield literal
        if name is not None:
            yield fields[name, spec, conversion]


def _filled(template: Message, fields: Mapping[_Field, str]) -> str:
    return _translated(_pieces(template.translation(), fields))


def _translated(pieces: Iterable[str]) -> str:
    return _SEAM.sub("", "\0".join(map(translate, pieces)))


def _gettext(text: str) -> str:
    return _catalog(current()).gettext(text)


def _ngettext(one: str, many: str, count: int) -> str:
    return _catalog(current()).ngettext(one, many, count)


@functools.cache
def _catalog(language: str) -> gettext.NullTranslations:
    if language == ENGLISH or not (path := catalog_path("messages", language[:2])).exists():
        return _NO_CATALOG
    from babel.messages import mofile, pofile

    with path.open("rb") as file:
        mofile.write_mo(compiled := io.BytesIO(), pofile.read_po(file, locale=language[:2]))
    return gettext.GNUTranslations(io.BytesIO(compiled.getvalue()))
