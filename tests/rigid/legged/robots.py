"""The bundled quadruped, and ways to spoil it."""

import mujoco
import numpy as np

import worldbatch as wb
from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.legged.scene import BUNDLED, build

PUP = BUNDLED.read_text()


def pup(*changes, more=""):
    """Take pairs of old and new text, and sections to add."""
    text = PUP.replace("</mujoco>", f"{more}</mujoco>")
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return mujoco.MjSpec.from_string(text)


def scene_of(**options):
    return build(LeggedOptions.parse(options))


def calm(rows=4, **options):
    """Return an env with no training aid."""
    return wb.make("legged", **{"num_envs": rows, **LeggedOptions.WITHOUT_AIDS, **options})


def stand(env, steps):
    """Hold the home pose, and return the last step's results."""
    for _ in range(steps):
        results = env.step(np.zeros(env.action_space.shape))
    return results
