"""Installs as a user does, into a fresh environment. This needs a package index."""

import json
import re
import shutil
import stat
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.install


def output_of(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Home:
    """A user's folder, with an environment in it that holds one requirement."""

    def __init__(self, folder, requirement):
        venv.create(folder / "env", with_pip=True)
        self.folder = folder
        self.scripts = folder / "env" / ("Scripts" if sys.platform == "win32" else "bin")
        self.run("python", "-m", "pip", "install", requirement)
        found = self.run("python", "-c", "import worldbatch; print(worldbatch.__file__)")
        self.package = Path(found.strip()).parent
        assert self.package.is_relative_to(folder)

    def run(self, program, *arguments):
        return output_of(self.scripts / program, *arguments, cwd=self.folder)


@pytest.fixture(autouse=True)
def no_checkout_on_the_path(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output_of(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_is_pure_python_and_holds_every_file_of_the_package(wheel):
    tracked = output_of("git", "ls-files", "worldbatch", cwd=ROOT / "src").split()
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == set(tracked)
    assert wheel.name.endswith("-py3-none-any.whl")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_steps_and_packs_from_a_read_only_folder(source, wheel, tmp_path):
    home = Home(tmp_path, wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    paths = [home.package, *home.package.rglob("*")]
    for path in paths:
        path.chmod(path.stat().st_mode & ~stat.S_IWUSR)
    stamps = [path.stat().st_mtime_ns for path in paths]

    scored = home.run("worldbatch", "eval", "drive", "--towns", "2", "--policy", "log", "--json")
    assert json.loads(scored)["goal_rate"] == 1
    home.run("worldbatch", "train", "pack", "--out", "run", "--steps", "1", "--quiet")
    assert (tmp_path / "run/learning_curve.png").exists()
    shipped = home.run(
        "worldbatch", "eval", "drive", "--towns", "2", "--policy", "shipped", "--json"
    )
    assert json.loads(shipped)["goal_rate"] > 0.9
    assert not list(home.package.parent.glob("torch*"))
    shutil.copy(ROOT / "examples/office.csv", tmp_path)
    plan = home.run("worldbatch", "pack", "office.csv", "--bin", "1200", "800", "1500", "--json")
    assert json.loads(plan)["orders"][0]["bins"][0]["utilisation"] > 0.8
    # Permissions do not bind an administrator.
    assert [path.stat().st_mtime_ns for path in paths] == stamps


def test_without_an_extra_the_message_gives_a_command_that_works(wheel, tmp_path):
    home = Home(tmp_path, wheel)
    for command, extra in [
        ("train drive --out run --recurrent 8", "train"),
        ("eval legged", "rigid"),
        ("eval pack --num-envs 1 --video clip.mp4", "view"),
    ]:
        arguments = [home.scripts / "worldbatch", *command.split()]
        done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        advice = re.search(rf"run: (.*\[{extra}\].*)", done.stderr)[1]
    subprocess.run(advice, shell=True, cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
    home.run("worldbatch", *command.split())
    assert (tmp_path / "clip.mp4").stat().st_size > 1000
