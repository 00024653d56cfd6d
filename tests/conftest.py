import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings


@pytest.fixture(scope="session")
def data():
    """The folder of real test data, which may not be redistributed."""
    folder = os.environ.get("WORLDBATCH_TEST_DATA")
    if not folder:
        pytest.skip("set WORLDBATCH_TEST_DATA to a folder of real data")
    return Path(folder).resolve(strict=True)


@pytest.fixture(autouse=True)
def short_collections():
    """Numba keeps millions of objects, which each full collection would take a second to walk."""
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture
def one_torch_thread():
    """Makes training repeat exactly, and keeps it fast beside other tests."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


# The first example of a test compiles kernels, and a run must not depend on the one before.
settings.register_profile("worldbatch", deadline=None, derandomize=True, database=None)
settings.register_profile("long", deadline=None, database=None, max_examples=5000)
settings.load_profile("worldbatch")
