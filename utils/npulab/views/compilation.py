"""The compiler's report, as HTML."""

from npulab.language import join, plural, tr
from npulab.npuir.compiled import Buffering, Compiled
from npulab.profiling.compilation import CompileReport, Entry
from npulab.views import listing, memory_map, pipe_chart
from npulab.views.notes import Tone, folded, note
from npulab.views.style import img

_BUFFERING: dict[Buffering | None, str] = {
    "kept": tr("double buffering kept"),
    "dropped": tr("double buffering dropped to fit"),
    "off": tr("double buffering off (multibuffer=False)"),
    "no loop": tr("no loop to double buffer"),
    "unused": tr("the compiler did not double buffer the loop"),
}
# Past these, a report would bury the cell below it, or swell the saved notebook.
_MOST_KERNELS_IN_FULL = 6
_MOST_STEPS_UNFOLDED = 16
_MOST_IR_CHARACTERS = 12_000


def html(report: CompileReport) -> str:
    return "".join(_kernel(entry, report.section, len(report.entries)) for entry in report.entries)


def _kernel(entry: Entry, section: str | None, among: int) -> str:
    """The headline, and under it one section or, for None, all of them."""
    kernel = entry.compiled
    if section is None and among > _MOST_KERNELS_IN_FULL:
        section = "summary"
    refusal = "" if section == "summary" and kernel.overflow else entry.refusal
    parts = [_headline(kernel, entry.constants, refusal)]
    if section in ("memory", None) and kernel.memories:
        about = tr("On-chip memory of {kernel}: {use}").format(kernel=kernel.name, use=_use(kernel))
        parts.append(_picture(memory_map.draw(kernel), about))
    if section in ("source", None) and kernel.ok:
        parts.append(listing.source(kernel.lines, kernel.units))
    if section in ("pipes", None) and kernel.programs:
        about = tr("The operations of {kernel} by pipe, with their flags").format(kernel=kernel.name)
        chart = _picture(pipe_chart.draw(kernel), about)
        long = sum(len(program.steps) for program in kernel.programs) > _MOST_STEPS_UNFOLDED
        parts.append(folded(tr("Pipes and flags"), chart) if long and section is None else chart)
    if section in ("ir", None):
        limit = None if section else _MOST_IR_CHARACTERS
        parts.append(listing.STYLE)
        parts += [folded(title, listing.ir(text, limit)) for title, text in kernel.listings.items()]
    return f'<div class="npulab-report">{"".join(parts)}</div>'


def _headline(kernel: Compiled, constants: str, refusal: str) -> str:
    title = f"{kernel.name}({constants})" if constants else kernel.name
    origin = tr("Compiled for the {kernel.chip} by ascendnpu-ir {kernel.version}.").format(kernel=kernel)
    if not kernel.ok:
        verdict = tr("{title} does not fit: {use}.") if kernel.overflow else tr("{title} is refused.")
        headline = verdict.format(title=title, use=_use(kernel))
        return note("bad", headline, "" if kernel.overflow and refusal else origin, block=refusal)
    lines = [line.line for line in kernel.scalar_lines]
    scalar = plural("scalar loop on line {at}", "scalar loop on lines {at}", len(lines), at=join(", ", lines))
    facts = join(
        tr("; "), [_use(kernel), _BUFFERING[kernel.buffering], scalar if lines else tr("no scalar loop")]
    )
    tone: Tone = "todo" if lines or kernel.buffering == "dropped" else "good"
    return note(tone, tr("{title} fits: {facts}.").format(title=title, facts=facts), origin)


def _use(kernel: Compiled) -> str:
    return join(tr(", "), (f"{memory.name} " + memory_map.use(memory) for memory in kernel.memories))


def _picture(data: bytes, alt: str) -> str:
    return f'<div style="margin:6px 0">{img(data, alt)}</div>'
