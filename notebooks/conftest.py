"""Lets strict `pytest --nbval` pass on every back end against the same saved notebooks."""

import os
import tempfile


def pytest_configure(config):
    # A test run is nobody's own work, so the exercises that it solves are not recorded in your data folder.
    folder = tempfile.TemporaryDirectory(prefix="npulab-data-")
    config.add_cleanup(folder.cleanup)
    os.environ["NPULAB_DATA"] = folder.name


def pytest_collectstart(collector):
    # Device names and timings live in a result's HTML and picture. Its plain text is still compared.
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html",)
        # A compiler's report is for the chip that is there.
        collector.sanitize_patterns[r"for Ascend[\w-]+, ascendnpu-ir"] = "for CHIP, ascendnpu-ir"
