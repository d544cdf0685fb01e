"""The slider under a trace. It is plain HTML and script. Where no script runs, the picture remains."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from npulab.checking.trace import Trace
from npulab.executor.evaluate import program_name
from npulab.language import tr, translate
from npulab.views import notes, style
from npulab.views.trace import WIDTH, Placed, draw
from npulab.views.trace_sheet import PROGRAMS

_MAX_RUNS = 30_000

# It veils every sheet, then uncovers the runs of cells that the chosen program touched or masked off.
# In those, it covers the dots that stand for masked lanes of other programs.
_SCRIPT = """
(({width, height, sheets, steps, all}, root) => {
  root.querySelector(".npulab-no-slider").remove();
  const make = (parent, tag, fields) => parent.appendChild(Object.assign(document.createElement(tag), fields));
  const veil = make(root.firstElementChild, "canvas", {width, height});
  veil.style.cssText = "position:absolute;left:0;top:0;width:100%;height:100%;pointer-events:none";
  const bar = make(root, "label", {});
  bar.style.cssText = "display:flex;gap:1em;align-items:center";
  const slider = make(bar, "input", {type: "range", className: "npulab-slider", min: 0, max: steps.length, value: 0});
  const label = make(bar, "span", {className: "npulab-slider-label"});
  slider.style.width = "min(20em, 45%)";
  // JupyterLab would take the keys that move the slider. It still gets all others.
  slider.addEventListener("keydown", event => /^(Arrow|Home|End|Page)/.test(event.key) && event.stopPropagation());
  (slider.oninput = () => {
    const step = steps[slider.value - 1], pen = veil.getContext("2d");
    label.textContent = step ? step.label : all;
    pen.clearRect(0, 0, width, height);
    if (!step) return;
    sheets.forEach(([left, top, rows, columns, tall, wide], sheet) => {
      const place = cell => [left + cell % columns * wide, top + Math.floor(cell / columns) * tall];
      pen.fillStyle = "rgba(255,255,255,0.85)";
      pen.fillRect(left, top, columns * wide, rows * tall);
      for (const [cell, count] of step.runs[sheet]) pen.clearRect(...place(cell), count * wide, tall);
      pen.fillStyle = step.colour;
      for (const [cell, count] of step.covered[sheet])
        for (let next = 0; next < count; next++)
          pen.fillRect(...place(cell + next), ...(Math.min(wide, tall) < 8 ? [wide, tall] : [5, 5]));
    });
  })();
})(DATA, document.currentScript.parentElement);
"""


def bundle(trace: Trace) -> dict[str, Any]:
    picture = draw(trace)
    sheets = [
        [at.left, at.top, *at.layout.sheet.program.shape, *at.layout.sheet.cell] for at in picture.sheets
    ]
    data = {"width": WIDTH, "height": picture.height, "sheets": sheets, "steps": list(_steps(picture.sheets))}
    data["all"] = translate(tr("all programs; drag to see one at a time"))
    # With `<` escaped, no name can close the script element.
    script = _SCRIPT.replace("DATA", json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))
    image = style.img(
        picture.png, tr("Which program of {trace} touched which element").format(trace=trace.name)
    )
    frame = f'<div style="position:relative;width:fit-content;line-height:0">{image}</div>'
    hint = notes.text(tr("Run this cell in JupyterLab to get a slider that shows one program at a time."))
    frame += f'<p class="npulab-no-slider">{hint}</p>'
    return {"image/png": picture.png, "text/html": f"<div>{frame}<script>{script}</script></div>"}


def _steps(sheets: list[Placed]) -> Iterator[dict[str, Any]]:
    panels = [at.layout.panel for at in sheets]
    owners = {(panel.launch, program): panel for panel in panels for program in panel.steps}
    total = 0
    for (launch, program), panel in sorted(owners.items(), key=lambda item: item[0]):
        cells = [_cells(at, program if at.layout.panel.launch == launch else -1) for at in sheets]
        runs, covered = (
            [_runs(at, pair[which]) for at, pair in zip(sheets, cells, strict=True)] for which in (0, 1)
        )
        total += sum(map(len, runs + covered))
        if total > _MAX_RUNS:
            return
        label, name = tr("{program} of {kernel} (launch {launch})"), program_name(program, panel.grid)
        yield {
            "label": translate(label.format(program=name, kernel=panel.kernel, launch=launch)),
            "colour": "#" + bytes((255 * PROGRAMS[program % len(PROGRAMS)]).astype(np.uint8)).hex(),
            "runs": runs,
            "covered": covered,
        }


def _cells(at: Placed, program: int) -> tuple[np.ndarray, np.ndarray]:
    """The cells to uncover for a program, and those among them with another program's dot."""
    layout = at.layout

    def cells(steps: dict[int, list[np.ndarray]]) -> np.ndarray:
        offsets = np.concatenate([np.zeros(0, int), *steps.get(program, ())])
        return np.unique(layout.cell_of[offsets[(offsets >= 0) & (offsets < len(layout.cell_of))]])

    touched, masked = cells(layout.panel.steps), cells(layout.panel.masked_steps)
    dotted = touched[layout.sheet.masked.ravel()[touched]]
    return np.union1d(touched, masked), np.setdiff1d(dotted, masked)


def _runs(at: Placed, cells: np.ndarray) -> list[list[int]]:
    """Each as a first cell and a count, never across the end of a row."""
    starts = np.flatnonzero(
        (np.diff(cells, prepend=-2) > 1) | (cells % at.layout.sheet.program.shape[1] == 0)
    )
    return np.column_stack([cells[starts], np.diff(starts, append=len(cells))]).tolist()
