import os
import tempfile

import npulab

# The back end must start before any test imports triton or asks which it is.
assert npulab.backend


def pytest_configure(config):
    # A test run is nobody's own work, so it stays out of the user's data folder.
    folder = tempfile.TemporaryDirectory(prefix="npulab-data-")
    config.add_cleanup(folder.cleanup)
    os.environ["NPULAB_DATA"] = folder.name
