"""The whole CUDA path under Numba's simulator, which must be chosen before Numba is imported."""

import os
import pickle
import subprocess
import sys

import pytest

from tests.tasks import CODE_PATHS, assert_close, make, play

PROGRAM = """
import pickle, sys
from tests.tasks import make, play
task, options = pickle.load(sys.stdin.buffer)
pickle.dump(play(make(task, device="cuda", **options), 5), sys.stdout.buffer)
"""


@pytest.mark.slow
@pytest.mark.parametrize("task", CODE_PATHS)
def test_the_simulated_grid_matches_the_cpu(task):
    options = {"num_envs": 5, "episode_length": 3, **CODE_PATHS[task][0]}
    simulated = subprocess.check_output(
        [sys.executable, "-c", PROGRAM],
        input=pickle.dumps((task, options)),
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_DISABLE_JIT": "1"},
    )
    assert_close(pickle.loads(simulated), play(make(task, **options), 5))
