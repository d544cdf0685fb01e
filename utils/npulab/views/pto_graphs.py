"""A PyPTO loop body at its four levels, each as a graph that flows from left to right."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from npulab.language import tr
from npulab.profiling.simulation import Graphs
from npulab.pto.graphs import Operation
from npulab.views import style, units
from npulab.views.panels import tint

from matplotlib.axes import Axes  # isort: skip  (style sets matplotlib's folder first)

MOST_ROWS, MOST_COLUMNS = 4, 9
_MOVES = ("VIEW", "ASSEMBLE", "COPY", "_TO_")
_ROW_INCHES = 0.4


@dataclass
class _Node:
    label: str
    colour: str
    column: int
    sources: list["_Node"] = field(default_factory=list)
    y: float = 0.0


def draw(graphs: Graphs) -> bytes:
    name, body = graphs.name, graphs.body
    block = max(body.blocks, key=len)
    kinds = tr("the only kind of block") if len(body.blocks) == 1 else tr("the largest of {count} kinds")
    kinds = kinds.format(count=len(body.blocks))
    levels = {
        tr("Tensor graph: the loop body as written"): body.tensor,
        tr("Tile graph: the same work, a tile at a time"): sorted(
            body.tile, key=lambda each: each.block or 0
        ),
        tr("Block graph: what one core does in one task ({kinds})").format(kinds=kinds): block,
        tr("Execute graph: the tasks of one iteration"): body.execute,
    }
    laid = {
        title: _lay_out(operations, MOST_ROWS * (2 if operations is block else 1))
        for title, operations in levels.items()
    }
    rows = [max(map(len, columns), default=1) + 0.7 for columns, _ in laid.values()]
    with style.figure(height=0.5 + _ROW_INCHES * sum(rows)) as figure:
        plots = figure.subplots(len(laid), height_ratios=[row - 0.7 for row in rows])
        for plot, (title, (columns, shown)) in zip(plots, laid.items(), strict=True):
            total = len(levels[title])
            count = (
                tr("operations: {total:,}") if shown == total else tr("operations: {total:,} ({shown} shown)")
            )
            plot.set_title(title, loc="left", weight="bold")
            plot.set_title(count.format(total=total, shown=shown), loc="right", color=style.GREY)
            _graph(plot, columns)
        figure.suptitle(tr("{name}, as compiled by PyPTO").format(name=name))
        return style.png(figure)


def _lay_out(operations: Sequence[Operation], rows: int) -> tuple[list[list[_Node]], int]:
    """Columns of nodes for as many of the first operations as fit, and how many that is."""
    columns: dict[int, list[_Node]] = defaultdict(list)
    makers: dict[str, _Node] = {}
    arguments: dict[str, _Node] = {}
    results: dict[str, list[_Node]] = defaultdict(list)
    shown = 0
    for operation in operations:
        fresh = {x: _Node(x, style.GREY, 0) for x in operation.inputs if x[0] != "%" and x not in arguments}
        known = {**arguments, **fresh, **makers}
        sources = [known[x] for x in operation.inputs if x in known]
        column = 1 + max((source.column for source in sources), default=0)
        if column > MOST_COLUMNS or len(columns.get(column, ())) == rows:
            break
        columns[0] += fresh.values()
        arguments |= fresh
        columns[column].append(node := _Node(_label(operation), _colour(operation), column, sources))
        makers |= {x: node for x in operation.outputs if x[0] == "%"}
        for name in (x for x in operation.outputs if x[0] != "%"):
            results[name].append(node)
        shown += 1
    last = max(columns, default=0) + 1
    columns[last] = [_Node(name, style.GREY, last, sources) for name, sources in results.items()]
    return [columns[column] for column in sorted(columns) if columns[column]], shown


def _label(operation: Operation) -> str:
    if operation.opcode == "CALL":
        return tr("task\nblock {block}").format(block=(operation.block or 0) + 1)
    name = units.shorten(operation.opcode.removesuffix("_SINGLE"), 13)
    return f"{name}\n{'×'.join(map(str, operation.shape))}".strip()


def _colour(operation: Operation) -> str:
    if operation.opcode == "CALL":
        return style.ORANGE
    if any(sign in operation.opcode for sign in _MOVES):
        return style.BLUE
    return style.PURPLE if operation.opcode.startswith(("A_MUL", "AT_MUL")) else style.GREEN


def _graph(plot: Axes, columns: list[list[_Node]]) -> None:
    rows = max(map(len, columns), default=1)
    plot.set(xlim=(-0.5, max(len(columns), 5) - 0.5), ylim=(rows, 0))
    plot.axis("off")
    for x, nodes in enumerate(columns):
        for row, node in enumerate(nodes):
            node.y = (row + 0.5) * rows / len(nodes)
        # In line with the furthest source, which keeps the long edges level.
        level = [_level(node) for node in nodes]
        apart = all(abs(a - b) >= 0.99 for a, b in itertools.combinations(level, 2))
        for node, y in zip(nodes, level, strict=True):
            node.column, node.y = x, y if apart else node.y
    for node in (node for nodes in columns for node in nodes):
        for source in node.sources:
            plot.plot(*_edge(source, node, columns), color="#AAAAAA", linewidth=0.9, clip_on=False)
        box = {"boxstyle": "round,pad=0.25", "facecolor": tint(node.colour, 0.22), "edgecolor": node.colour}
        plot.text(node.column, node.y, node.label, ha="center", va="center", size=7.5, bbox=box)


def _edge(source: _Node, node: _Node, columns: list[list[_Node]]) -> tuple[list[float], list[float]]:
    """A straight line, or one that dips below the nodes that it would pass behind."""
    left, right = source.column, node.column
    for other in itertools.chain(*columns[left + 1 : right]):
        if abs(source.y + (node.y - source.y) * (other.column - left) / (right - left) - other.y) < 0.3:
            return [left, left + 0.4, right - 0.4, right], [source.y, source.y + 0.55, node.y + 0.55, node.y]
    return [left, right], [source.y, node.y]


def _level(node: _Node) -> float:
    furthest = min((source.column for source in node.sources), default=0)
    return statistics.mean([source.y for source in node.sources if source.column == furthest] or [node.y])
