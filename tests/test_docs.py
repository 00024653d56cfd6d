import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

from docs.generate import ROOT, refreshed
from tests import stand_ins
from worldbatch.cli import main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BRIEFLY = {
    "train": "--num-envs 64 --batch-size 512 --minibatch-size 256 --threads 1 --quiet",
    "bench": "--seconds 0.05",
    "eval": "--episode-length 12",
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks_of(page):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"))


def anchors_of(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@each_page
def test_generated_parts_are_current_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert text == refreshed(text), "run: python docs/generate.py"
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


@each_page
def test_every_block_says_what_it_holds(page):
    kinds = {kind for kind, _ in blocks_of(page)}
    assert kinds <= {"python", "sh", "text", "toml", "json", "csv", "mermaid"}


def test_every_test_that_a_page_cites_exists():
    texts = (page.read_text(encoding="utf-8") for page in PAGES)
    cited = {path for text in texts for path in re.findall(r"`(tests/[\w/]+\.py)`", text)}
    assert cited
    assert [path for path in cited if not (ROOT / path).exists()] == []


def run_worldbatch(verb, *arguments):
    if verb == "view":
        command = [sys.executable, "-m", "worldbatch", verb, *arguments, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
            served = viewer.stdout.readline()
            viewer.kill()
        assert "http://127.0.0.1" in served
        return
    line = re.sub(r"--(minutes|steps) \S+", "", shlex.join(arguments)).replace("cuda", "cpu")
    line += f" {BRIEFLY.get(verb, '')}" * (arguments[:1] != ("rigid",))
    if verb == "train":
        line += " --minutes 0.001"
        if "--resume" not in arguments:
            shutil.rmtree(arguments[arguments.index("--out") + 1], ignore_errors=True)
    assert main([verb, *shlex.split(line)]) == 0


def run_line(line):
    """Run our own commands, shortened. Of those that install or measure, check the names."""
    match shlex.split(line, comments=True):
        case ["worldbatch", *rest] | ["torchrun", _, _, "-m", "worldbatch", *rest]:
            run_worldbatch(*rest)
        case ["make", target, *_]:
            assert re.search(rf"(?m)^{target}:", (ROOT / "Makefile").read_text())
        case ["pip", "install", wanted]:
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            assert set(re.findall(r"\w+", wanted)) <= project["optional-dependencies"].keys()
        case ["python", program, *_]:
            assert (ROOT / program).exists()
        case words:
            assert not words, "no test runs this"


@pytest.mark.slow
@each_page
def test_every_block_of_a_page_runs(page, tmp_path, monkeypatch, one_torch_thread):
    blocks = [(kind, code) for kind, code in blocks_of(page) if kind in ("python", "sh")]
    monkeypatch.chdir(tmp_path)
    stand_ins.write_those_named_in("".join(code for _, code in blocks))
    names = {"__name__": "page"}
    for kind, code in blocks:
        if kind == "sh":
            for line in code.replace("\\\n", "").splitlines():
                run_line(line)
        elif os.environ.get("WORLDBATCH_TEST_GPU"):
            exec(code, names)
        else:
            exec(code.replace('"cuda"', '"cpu"'), names)


def test_a_new_family_takes_under_100_lines_and_works():
    example = ROOT / "examples/new_family.py"
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True)
    assert len(example.read_text().splitlines()) < 100
    assert int(printed.stdout.split()[0]) > 4096
