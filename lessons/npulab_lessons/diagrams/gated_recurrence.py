"""One channel of a gated linear recurrence: a state that follows, holds and is reset."""

import numpy as np

from npulab.language import tr
from npulab.views import style

_TOKENS, _HOLDS, _RESET = 60, 20, 40


def draw() -> bytes:
    t = np.arange(_TOKENS)
    level = np.select([t < _HOLDS, t < _RESET], [2.0, -1.0], -2.0)
    x = level + np.random.default_rng(0).normal(0, 0.45, _TOKENS)
    gate = np.select([t < _HOLDS, t < _RESET, t == _RESET], [0.7, 0.99, 0.0], 0.9)
    state, states = 0.0, []
    for keep, value in zip(gate, x, strict=True):
        state = keep * state + (1 - keep) * value
        states.append(state)

    with style.figure(8.6, 3.3) as picture:
        values, gates = picture.subplots(2, 1, sharex=True, height_ratios=(3, 1))
        values.set(title=tr("One channel of the recurrence (computed)"), ylabel=tr("value"), ylim=(-3.4, 3.6))
        values.plot(t, x, "o", color=style.ORANGE, markersize=3.5, label=tr("input x"))
        values.plot(t, states, color=style.BLUE, linewidth=2, label=tr("state"))
        values.legend(loc="upper right")
        values.text(_HOLDS / 2, 0.2, tr("follows the input"), ha="center")
        values.text((_HOLDS + _RESET) / 2, 2.3, tr("keeps its value"), ha="center")
        values.text(_RESET + 0.4, -0.3, tr("is reset, and starts again"))
        gates.bar(t, gate, color=style.GREY)
        gates.set(xlabel="token", ylabel="gate", yticks=(0, 1))
        return style.png(picture)
