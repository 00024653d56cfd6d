import re
import subprocess
import sys

import pytest

from docs.generate import ROOT, refreshed

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_parts_are_current_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    assert text == refreshed(text), "run: python docs/generate.py"
    targets = re.findall(r"\]\((?!http)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "page",
    [
        "start",
        "driving",
        "reference/sensors",
        "reference/datasets",
        "reference/imitation",
        "reference/traffic",
        "reference/rigid",
        "robots",
        "reference/trainers",
        "reference/presets",
        "reference/viewing",
    ],
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch, one_torch_thread):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(encoding="utf-8"), re.DOTALL
    )
    names = {}
    exec("\n".join(blocks), names)
    assert {"env", "simulation"} & names.keys()


def test_a_new_family_takes_under_100_lines_and_works():
    example = ROOT / "examples/new_family.py"
    printed = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True)
    assert len(example.read_text().splitlines()) < 100
    assert int(printed.stdout.split()[0]) > 4096
