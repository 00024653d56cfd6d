import json

import pytest

from tests.rigid.test_simulation import XML
from worldbatch.cli import main


def test_both_engines_are_timed(tmp_path, capsys):
    (tmp_path / "arm.xml").write_text(XML)
    flags = ["--model", str(tmp_path / "arm.xml"), "--worlds", "3", "--rounds", "1", "--json"]
    assert not main(["bench", "rigid", *flags])
    found = json.loads(capsys.readouterr().out)
    ratio = found["steps_per_second"] / found["mujoco_steps_per_second"]
    assert found["ratio"] == pytest.approx(ratio)
    assert (found["worlds"], found["contacts"]) == (3, 4)


@pytest.mark.parametrize(("flags", "cause"), [([], "--model"), (["--model", "no.xml"], "no.xml")])
def test_a_missing_model_is_one_line(flags, cause, capsys):
    assert main(["bench", "rigid", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
