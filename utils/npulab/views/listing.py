"""A kernel's source with the unit that runs each line, and the compiler's IR with highlighting.

A notebook that is not trusted loses its style sheets, and a code host drops inline styles as well. So marks
are words, and highlighting is bold and italic text that a style sheet only adds colour to.
"""

import inspect
import linecache
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Set
from html import escape

from npulab.usercode.location import Location
from npulab.views.style import BLUE, GREEN, PURPLE, RED

UNIT_COLOURS = {
    "transfer": BLUE,
    "vector": GREEN,
    "registers": GREEN,
    "threads": BLUE,
    "cube": PURPLE,
    "scalar": RED,
}
# Mid tones, which read on both a white and a near-black page.
STYLE = (
    "<style>.npulab-ir b{color:#2b8ad6}.npulab-ir strong{color:#d9771c}.npulab-ir i{color:#8a8a8a}"
    ".npulab-ir em{color:#1a9e77;font-style:normal}</style>"
)
_PRE = (
    "margin:6px 0;padding:4px 8px;overflow:auto;white-space:pre;font-family:monospace;"
    "background:rgba(128,128,128,0.08)"
)
_DEF = re.compile(r"\s*def \w+\(")
_ALIAS = re.compile(r"^(#loc\d*) = (.*)\n?", re.MULTILINE)
_LOCATION = re.compile(r" loc\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)")
_WORK = re.compile(r"(?:hivm|ave)\.hir\.|tt\.|linalg\.|hfusion\.|memref\.(?:load|store|copy)|^ *\}")
_TOKENS = re.compile(
    r"(?P<i>// .*)"
    r"|(?P<strong>\bhivm\.hir\.(?:set_flag|wait_flag|pipe_barrier|sync_block\w*))"
    r"|(?P<b>(?<![\w#!.%@])(?:hivm\.hir|ave\.hir|tt|scf|func|linalg|hfusion|math|memref)\.\w+(?![\w.]| =))"
    r"|(?P<em>\b(?:tensor|memref|vector)(?=&lt;))"
)


def source(lines: Iterable[Location], units: Mapping[Location, Set[str]]) -> str:
    """The functions that hold these lines, each line marked with the units that do its work."""
    width = max((len(" ".join(marks)) for marks in units.values()), default=0)
    rows = []
    for function in _functions(lines):
        text = textwrap.dedent("".join(linecache.getline(line.file, line.line) or "\n" for line in function))
        for line, code in zip(function, text.split("\n"), strict=False):
            marks = [unit for unit in UNIT_COLOURS if unit in units.get(line, ())]
            gutter = " ".join(map(_badge, marks)) + " " * (width - len(" ".join(marks)))
            shown = f"<b>{escape(code)}</b>" if "scalar" in marks else escape(code)
            rows.append(f'{gutter} <span style="opacity:.55">{line.line:>3}</span>  {shown}')
        rows.append("")
    body = "\n".join(rows[:-1])
    return f'<pre style="{_PRE};line-height:1.5;font-size:13px">{body}</pre>'


def _badge(unit: str) -> str:
    return f'<span style="background:{UNIT_COLOURS[unit]};color:#fff;border-radius:2px">{unit}</span>'


def _functions(lines: Iterable[Location]) -> Iterator[list[Location]]:
    """Every line of each function that holds one of these. Where the source is gone, just that line."""
    seen: set[Location] = set()
    for line in lines:
        if line not in seen:
            text = linecache.getlines(line.file)
            starts = (i for i in reversed(range(min(line.line, len(text)))) if _DEF.match(text[i]))
            start = next(starts, None)
            numbers = [] if start is None else range(start, start + len(inspect.getblock(text[start:])))
            function = [Location(line.file, number + 1) for number in numbers]
            function = function if line in function else [line]
            seen.update(function)
            yield function


def ir(text: str, limit: int | None) -> str:
    """MLIR, highlighted, with the Python line of each operation as a comment."""
    short = "\n".join(_shortened(text))
    if limit and len(short) > limit:
        kept = short[: short.rfind("\n", 0, limit)]
        short = f"{kept}\n// {short.count(chr(10)) - kept.count(chr(10))} more lines: see the report's .ir"
    # IR is full of `>`, which is safe as it stands and four times the size when escaped.
    escaped = short.replace("&", "&amp;").replace("<", "&lt;")
    body = _TOKENS.sub(lambda token: f"<{token.lastgroup}>{token[0]}</{token.lastgroup}>", escaped)
    return f'<pre class="npulab-ir" style="{_PRE};max-height:32em;font-size:12px">{body}</pre>'


def _shortened(text: str) -> Iterator[str]:
    """The lines without what only the compiler needs: locations in full, and the chip's data sheet."""
    aliases = dict(_ALIAS.findall(text))

    def expand(location: str) -> str:
        return re.sub(r"#loc\d*", lambda alias: expand(aliases.get(alias[0], "")), location)

    for line in _ALIAS.sub("", text).strip().splitlines():
        found = re.search(r'"source\d+":(\d+)', expand("".join(_LOCATION.findall(line)[-1:])))
        line = re.sub(r"^module attributes .*", "module {", _LOCATION.sub("", line))
        line = re.sub(r"#hivm\.address_space<(\w+)>", r"\1", line)
        yield f"{line}  // line {found[1]}" if found and _WORK.search(line) else line
