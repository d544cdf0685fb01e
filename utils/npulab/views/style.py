"""The look that every picture shares, and its way into a notebook."""

import base64
import io
import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast
from unittest import mock

import noto_cjk_sans_otc
from PIL import Image

from npulab.language import translate
from npulab.system import paths
from npulab.views import notes

# matplotlib would otherwise make folders under ~/.config, and announce its font cache on stderr.
os.environ.setdefault("MPLCONFIGDIR", str(paths.cache("matplotlib")))
logging.getLogger("matplotlib").setLevel(logging.ERROR)

import matplotlib  # noqa: E402
from matplotlib.backends.backend_agg import FigureCanvasAgg  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from matplotlib.font_manager import fontManager, get_font_names  # noqa: E402
from matplotlib.text import Text  # noqa: E402

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW = PALETTE = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#CC79A7",
    "#56B4E9",
    "#F0E442",
)
INK, GREY, PALE = "#222222", "#777777", "#EEEEEE"
DPI = 100

fontManager.addfont(str(noto_cjk_sans_otc.FONT_PATH))
# Before version 3.11, matplotlib reads only the first font of a collection. That one has the same characters.
_CHINESE = "Noto Sans CJK SC" if "Noto Sans CJK SC" in get_font_names() else "Noto Sans CJK JP"
MONOSPACE = ["DejaVu Sans Mono", _CHINESE]

_SETTINGS: dict[Any, Any] = {
    "font.family": ["DejaVu Sans", _CHINESE],
    "font.size": 10,
    "axes.titlesize": 10,
    "figure.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    # A `$` in a kernel's or a column's name stays a `$`.
    "text.parse_math": False,
}


@contextmanager
def figure(width: float = 8.6, height: float = 3.2) -> Iterator[Figure]:
    """A figure in the course's style, outside pyplot. Its white ground reads on light and dark themes.

    Call `png` inside the block: matplotlib makes some text, such as tick labels, only when it draws.
    Every message is translated as it is set, so that the layout is made for the translation.
    """
    set_text = Text.set_text

    def set_translated(artist: Text, text: object) -> None:
        set_text(artist, translate(text) if isinstance(text, str) else text)

    with matplotlib.rc_context(), mock.patch.object(Text, "set_text", set_translated):
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS)
        canvas = FigureCanvasAgg(Figure((width, height), dpi=DPI, facecolor="white", layout="constrained"))
        yield canvas.figure


def width(text: str) -> int:
    """In Latin characters. A Chinese character takes the room of two."""
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text)


def wrap(english: str, most: int) -> list[str]:
    """The lines of a text in the learner's language. Chinese may break after any character."""
    lines = [""]
    for word in re.findall(r"[^\s\u3000-\uffef]+\s*|.[，。；：）]*", translate(english)):
        if lines[-1] and width(lines[-1] + word.rstrip()) > most:
            lines.append("")
        lines[-1] += word
    return [line.rstrip() for line in lines]


def png(picture: Figure) -> bytes:
    """The figure as a palette PNG, a third the size of matplotlib's own."""
    canvas, packed = cast(FigureCanvasAgg, picture.canvas), io.BytesIO()
    canvas.draw()  # `savefig` would draw twice.
    image = Image.frombytes("RGBA", canvas.get_width_height(), bytes(canvas.buffer_rgba())).convert("RGB")
    image.quantize(128, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(packed, "png")
    return packed.getvalue()


def img(data: bytes, alt: str) -> str:
    source = "data:image/png;base64," + base64.b64encode(data).decode()
    return f'<img src="{source}" alt="{notes.text(alt)}" style="max-width:100%">'
