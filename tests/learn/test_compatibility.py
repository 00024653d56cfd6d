"""A run knows its data by content, and its own rewards by their weights."""

import shutil

import pytest

import worldbatch as wb
from tests.drive.scene_files import write_scene
from tests.learn.toys import read_log, train

SMALL = {"num_envs": 16, "batch_size": 64, "minibatch_size": 32, "threads": 1, "quiet": True}


def write_store(folder, seed):
    wb.drive.convert(wb.drive.generate_towns(3, seed), folder)
    return {"scenes": folder, "max_scenes": 2}


def write_scene_files(folder, seed):
    folder.mkdir()
    file = write_scene(folder / "scene.json")
    file.write_text(file.read_text().replace("4.5", f"4.{5 + seed}"))
    return {"scenes": folder}


def write_items(folder, seed):
    folder.mkdir()
    (folder / "items.csv").write_text(f"l,w,h\n2,3,{4 + seed}\n5,2,2\n")
    return {"items": folder / "items.csv"}


every_kind_of_data = pytest.mark.parametrize(
    ("task", "write"), [("drive", write_store), ("drive", write_scene_files), ("pack", write_items)]
)


@every_kind_of_data
def test_data_that_has_moved_resumes_exactly(task, write, tmp_path, caplog):
    options = write(tmp_path / "here", 0)
    wb.train(task, tmp_path / "run", steps=1, **options, **SMALL)
    (tmp_path / "here").rename(tmp_path / "there")
    option, path = next(iter(options.items()))
    moved = tmp_path / "there" / path.relative_to(tmp_path / "here")
    policy = wb.train(task, tmp_path / "run", resume=True, steps=200, quiet=True, **{option: moved})
    assert len(read_log(tmp_path / "run")) > 1
    assert policy.env_options()[option] == str(moved)
    assert "new episodes" not in caplog.text


@every_kind_of_data
def test_other_data_under_the_same_path_is_refused_by_name(task, write, tmp_path):
    options = write(tmp_path / "data", 0)
    wb.train(task, tmp_path / "run", steps=1, **options, **SMALL)
    shutil.rmtree(tmp_path / "data")
    write(tmp_path / "data", 1)
    with pytest.raises(wb.InputError, match=f"cannot resume: {next(iter(options))} gives other"):
        wb.train(task, tmp_path / "run", resume=True, steps=100, quiet=True)


@wb.stage
def own(model, state, row):
    return 0.0


def test_a_users_own_terms_must_be_those_of_the_start(tmp_path):
    train("puck", tmp_path, steps=1, rewards={"own": (own, 1)})
    for changed, cause in [
        ({"rewards": {"own": (own, -50)}}, r"rewards\['own'\] was .*1.0.* and is .*-50.0"),
        ({"rewards": {"own": (own, 1), "new": (own, 1)}}, r"rewards\['new'\] was absent"),
        ({"rewards": {"own": (own, 1)}, "terminations": {"end": own}}, r"terminations\['end'\]"),
    ]:
        with pytest.raises(wb.InputError, match=cause):
            wb.train("puck", tmp_path, resume=True, steps=600, quiet=True, **changed)
    wb.train("puck", tmp_path, resume=True, steps=600, quiet=True, rewards={"own": (own, 1.0)})
    assert len(read_log(tmp_path)) == 2


@pytest.mark.parametrize("as_env", [False, True])
def test_a_run_starts_from_the_shipped_policy_of_its_task(as_env, tmp_path):
    shipped = wb.load_policy("pack")
    env = shipped.make_env(num_envs=16) if as_env else "pack"
    settings = {name: each for name, each in SMALL.items() if not (as_env and name == "num_envs")}
    wb.train(env, tmp_path, init_from="shipped", steps=1, **settings)
    first = wb.load_policy(tmp_path / "checkpoints/00000000").agent.state_dict()
    assert all(first[name].equal(each) for name, each in shipped.agent.state_dict().items())


def test_a_run_that_cannot_start_leaves_no_folder(tmp_path):
    with pytest.raises(wb.InputError, match="nowhere"):
        wb.train("drive", tmp_path / "run", scenes=tmp_path / "nowhere", **SMALL)
    assert not (tmp_path / "run").exists()
