"""The lessons' explanatory pictures. Each module has a function `draw` that returns a PNG."""

from npulab.views import style  # noqa: F401  It sets matplotlib's folder, so it loads before any diagram.
