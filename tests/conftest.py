import os
import tempfile

import matplotlib
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from benchmarks.common import DATA

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_core_and_scratch(tmp_path_factory):
    """Tests run side by side, where BLAS's threads would only wait for each other."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    tempfile.tempdir = str(tmp_path_factory.mktemp("scratch"))  # interrupted runs leave journals
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of public data, which the project does not ship."""
    if not DATA.is_dir():
        pytest.skip("set HYPERHEURISTICS_DATA to the folder of public data")
    return DATA
