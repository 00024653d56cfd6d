"""Models as large as users bring are taken, and larger ones refused, in 2 GB."""

import zipfile

import numpy as np
import pytest
from PIL import Image

import worldbatch as wb
from tests.fuzzing import run_capped
from tests.rigid.oracle import model_of
from tests.rigid.shapes import PLANE, free

READ = """
import sys, worldbatch as wb
for path in sys.argv[1:]:
    try:
        if path.endswith(".xml"):
            wb.rigid.Simulation(path, threads=1).step()
        else:
            wb.plan("legged", **{"model" if path.endswith(".mjz") else "terrain": path})
        print("taken")
    except wb.InputError as error:
        print(error)
"""


def chain(links):
    link = '<body pos="0.1 0 0"><joint/><joint axis="0 1 0"/><geom size="0.01"/>'
    return link * links + "</body>" * links


def write_models(folder, models):
    paths = [folder / f"{index}.xml" for index in range(len(models))]
    for path, bodies in zip(paths, models, strict=True):
        path.write_text(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>", encoding="utf-8")
    return paths


def test_what_is_too_large_is_refused_by_name_in_2_gb(tmp_path):
    pile = "<body><freejoint/>" + '<geom size="1"/>' * 3000 + "</body>"
    models = {
        "more than 2,048 dofs": free("sphere") * 400,
        "pairs of geoms that may collide; rule some out": pile * 2,
        "pairs of parts that may collide": free("sphere") * 340,
    }
    paths = write_models(tmp_path, models.values())
    with zipfile.ZipFile(tmp_path / "bomb.mjz", "w", zipfile.ZIP_DEFLATED) as bomb:
        bomb.writestr("model.xml", "<mujoco/>")
        bomb.getinfo("model.xml").file_size = 3 << 30
    Image.new("1", (9000, 9000)).save(tmp_path / "wide.png")
    np.lib.format.open_memmap(tmp_path / "wide.npy", "w+", np.uint8, (9000, 9000))
    paths += [tmp_path / name for name in ("bomb.mjz", "wide.png", "wide.npy")]
    causes = [*models, "unpacks to more than", "shape (9000, 9000)", "shape (9000, 9000)"]
    result = run_capped(READ, *paths)
    assert result.returncode == 0, result.stderr
    for cause, line in zip(causes, result.stdout.splitlines(), strict=True):
        assert cause in line


def test_a_long_chain_many_bodies_and_a_ground_of_many_boxes_step_in_2_gb(tmp_path):
    boxes = "".join(f'<geom type="box" size="1 1 1" pos="{x} 0 -1"/>' for x in range(10_000))
    balls = "".join(free("sphere", (x, 0, 0.08)) for x in range(100))
    models = [chain(100), f"<geom {PLANE}/>{balls}", boxes + free("box")]
    result = run_capped(READ, *write_models(tmp_path, models))
    assert result.stdout.split() == ["taken"] * 3, result.stderr


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("geom_size", np.nan, r"geom_size\[0, 0\] is nan"),
        ("body_mass", 1e30, r"body_mass\[0\] is 1e\+30"),
        ("geom_bodyid", 7, "Invalid"),
    ],
)
def test_a_model_that_was_spoilt_after_it_compiled_is_refused(
    field, value, cause, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log
    model = model_of(free("box"))
    getattr(model, field)[:] = value
    with pytest.raises(wb.InputError, match=cause):
        wb.rigid.Simulation(model)
