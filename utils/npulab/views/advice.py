"""A simulation's picture, with what to change under it."""

from npulab.language import tr
from npulab.profiling.simulation import Simulation
from npulab.views import swimlane
from npulab.views.notes import note
from npulab.views.style import img

_MOST = 3


def bundle(simulation: Simulation) -> bytes | dict[str, object]:
    picture = swimlane.draw(simulation)
    notes = [
        note(
            "todo",
            tr("Up to {share:.0%} of the simulated time:").format(share=each.share),
            each.text,
            block=each.line.quote() if each.line else "",
        )
        for each in simulation.advice[:_MOST]
    ]
    about = tr("The simulated timeline of {subject}").format(subject=simulation.subject)
    return {"image/png": picture, "text/html": img(picture, about) + "".join(notes)} if notes else picture
