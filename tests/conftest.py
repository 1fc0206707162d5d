import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def datasets():
    """The folder of public data sets."""
    if "KMB_DATASETS" not in os.environ:
        pytest.skip("KMB_DATASETS does not name the folder of public data sets")
    return Path(os.environ["KMB_DATASETS"])
