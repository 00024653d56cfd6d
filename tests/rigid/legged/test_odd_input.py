"""Odd robots, archives, heights and options end in an env that steps or an `InputError`."""

import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import worldbatch as wb
from tests.fuzzing import damaged_bytes
from tests.rigid.legged.robots import PUP, pup
from tests.rigid.odd_models import folder, odd_xml  # noqa: F401
from tests.rigid.shapes import MESH
from worldbatch.core.options import Options
from worldbatch.rigid.legged.options import LeggedOptions
from worldbatch.rigid.task import archive, terrain

pytestmark = [pytest.mark.fuzz, pytest.mark.filterwarnings("error::RuntimeWarning")]

FEWER = settings(max_examples=settings().max_examples // 3)
LEVELS = np.random.default_rng(0).integers(0, 20, (24, 24), np.uint8)
BLOCK = '<worldbody><geom type="box" size="1 1 0.1" pos="0 0 0" euler="0 0 1" conaffinity="1"/>'
OWN_OPTIONS = [name for name in LeggedOptions.hints() if name not in Options.hints()]


def walks_or_is_refused(**options):
    try:
        env = wb.make("legged", num_envs=2, **options)
    except wb.InputError:
        return
    with env:
        env.action_space.seed(0)
        env.reset()
        for _ in range(3):
            obs, reward, *_ = env.step(env.action_space.sample())
        assert np.isfinite(obs).all()
        assert np.isfinite(reward).all()


def as_png(levels):
    Image.fromarray(levels).save(content := io.BytesIO(), "png")
    return content.getvalue()


def stored(packed):
    """Return an archive without compression, so that damage reaches its structure."""
    with (
        zipfile.ZipFile(io.BytesIO(packed)) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(zipfile.ZipInfo(name), old.read(name))
    return out.getvalue()


ARCHIVE = archive.archive_of(pup(more=MESH))
FILES = {
    "deflated.mjz": ARCHIVE,
    "stored.mjz": stored(ARCHIVE),
    "heights.npy": terrain.as_file(LEVELS[:4, :4] / 255),
    "heights.png": as_png(LEVELS[:6, :6]),
}


@FEWER
@given(odd_xml(PUP) | odd_xml(PUP.replace("<worldbody>", BLOCK)))
def test_an_odd_robot_walks_or_is_refused(folder, text):  # noqa: F811
    (folder / "odd.xml").write_text(text, encoding="utf-8")
    walks_or_is_refused(model=folder / "odd.xml")


@pytest.mark.parametrize("name", FILES)
@FEWER
@given(draws=st.data())
def test_a_damaged_file_is_read_or_refused(folder, name, draws):  # noqa: F811
    (folder / name).write_bytes(draws.draw(damaged_bytes(FILES[name])))
    option = "model" if name.endswith(".mjz") else "terrain"
    walks_or_is_refused(**{option: folder / name}, terrain_cell=0.5)


@pytest.mark.parametrize("name", OWN_OPTIONS)
def test_an_option_at_any_extreme_works_or_is_refused(name):
    length = {"command_range": 3, "friction": 2, "home": 12}.get(name)
    more = {"terrain": LEVELS / 255} if name.startswith("terrain_") else {}
    for value in 0, -1, 1e-300, 1e-6, 100, 1e5, 1e300, 2**70, np.nan, np.inf, "":
        walks_or_is_refused(**{name: [value] * length if length else value}, **more)
