"""The tiles of a causal table of scores, and one program's loop over them."""

from matplotlib.patches import Patch, Polygon, Rectangle

from npulab.language import tr
from npulab.views import style

TILES, TILE, WALKED = 6, 64, 4
VISIBLE = "#CDE6F7"


def draw() -> bytes:
    with style.figure(8.6, 3.9) as picture:
        tokens = TILES * TILE
        axes = picture.add_subplot(xlim=(0, tokens), ylim=(tokens, 0), aspect="equal")
        for row in range(TILES):
            for col in range(TILES):
                x, y = col * TILE, row * TILE
                axes.add_patch(
                    Rectangle((x, y), TILE, TILE, fc=VISIBLE if col < row else "white", ec=style.GREY)
                )
                if row == col:
                    axes.add_patch(Polygon([(x, y), (x, y + TILE), (x + TILE, y + TILE)], fc=style.ORANGE))
        top = WALKED * TILE
        axes.add_patch(Rectangle((0, top), top + TILE, TILE, fill=False, ec=style.INK, lw=2.5, clip_on=False))
        look = {"arrowstyle": "-|>", "color": style.INK, "lw": 1.6}
        axes.annotate(
            "", (top + 0.4 * TILE, top + 0.65 * TILE), (0.3 * TILE, top + 0.65 * TILE), arrowprops=look
        )
        edges = range(0, tokens + 1, TILE)
        axes.set(
            xticks=edges, yticks=edges, xlabel=tr("key (token number)"), ylabel=tr("query (token number)")
        )
        picture.suptitle(
            tr("One head's scores for {tokens} tokens, in tiles of {tile} (a sketch)").format(
                tokens=tokens, tile=TILE
            )
        )
        kinds = [
            Patch(fc=VISIBLE, ec=style.GREY, label=tr("below the diagonal: all visible")),
            Patch(fc=style.ORANGE, ec=style.GREY, label=tr("on the diagonal: half is masked")),
            Patch(fc="white", ec=style.GREY, label=tr("above it: never computed")),
            Patch(
                fc="white", ec=style.INK, lw=2.5, label=tr("one task: a tile of queries\nloops over the keys")
            ),
        ]
        axes.legend(handles=kinds, loc="center left", bbox_to_anchor=(1.05, 0.5), labelspacing=1.2)
        return style.png(picture)
