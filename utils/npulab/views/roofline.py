"""Counts and a roofline, as HTML."""

from npulab.language import join, tr
from npulab.profiling.roofline import NO_DURATION, Bound
from npulab.views.notes import note

_COUNTS = tr(
    "{each.name}: roofline {each.roofline_us:,.1f} µs ({limit})\n"
    "  {each.bytes_read:,} bytes read, {each.bytes_written:,} written\n"
    "  {each.multiply_adds:,} multiply-adds, {each.vector_instructions:,} vector instructions, "
    "{each.scalar_accesses:,} scalar accesses"
)


def html(bound: Bound) -> str:
    lines = [_COUNTS.format(each=each, limit=each.limit) for each in bound.launches]
    if bound.uncosted:
        lines.append(tr("Not counted: {names}").format(names=", ".join(bound.uncosted)))
    headline = tr("{bound.subject}, counted in the code for the {bound.chip}.").format(bound=bound)
    return note("note", headline, NO_DURATION, block=join("\n", lines))
