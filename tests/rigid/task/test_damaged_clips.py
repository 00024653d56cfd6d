"""A damaged motion clip gives frames or an `InputError`, and nothing else."""

import contextlib
import io

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzzing import damaged_bytes
from tests.tasks import PUP, STANDING
from worldbatch import InputError
from worldbatch.rigid.suite import clips


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


MODEL = mujoco.MjModel.from_xml_path(str(PUP))
NAMES = [MODEL.joint(joint).name for joint in range(1, MODEL.njnt)]
FILES = {
    "clip.npy": saved(np.save, STANDING[:3]),
    "clip.npz": saved(np.savez, qpos=STANDING[:3], fps=30, joint_names=NAMES),
    "clip.csv": saved(np.savetxt, STANDING[:3], fmt="%g", delimiter=","),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("clips")


@pytest.mark.fuzz
@pytest.mark.parametrize("name", FILES)
@given(data=st.data())
def test_a_damaged_clip_is_read_or_refused(folder, name, data):
    (folder / name).write_bytes(data.draw(damaged_bytes(FILES[name])))
    with contextlib.suppress(InputError):
        qpos = clips.load(folder / name, None, MODEL, 50).qpos
        assert qpos.shape[1] == MODEL.nq
        assert np.isfinite(qpos).all()
