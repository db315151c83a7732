import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _ignore_integer_overflow():
    """With compilation off, numpy would warn of the overflows that bit tricks rely on."""
    with np.errstate(over="ignore"):
        yield
