import dataclasses
import shlex
from typing import Any, Literal

import pytest

import worldbatch as wb
from worldbatch.cli.flags import parse


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(wb.Options):
    """Has a setting of each form."""

    layers: tuple[int, ...] = (8, 4)
    """Some sizes."""
    bounds: tuple[float, float] = (0.0, 1.0)
    mode: Literal["a", "b"] = "a"
    turn: bool | Literal["all"] = False
    data: Any = "name"


@pytest.mark.parametrize(
    ("line", "given"),
    [
        ("", {}),
        ("--seed 0 --mode=a", {"seed": 0, "mode": "a"}),
        ("--num-envs 2 --num_envs 3", {"num_envs": 3}),
        ("--threads None", {"threads": None}),
        ("--no-copy --layers", {"copy": False, "layers": ()}),
        ("--layers 1 2 --bounds -1 -.5", {"layers": (1, 2), "bounds": (-1, -0.5)}),
        ("--rewards a -1 b 2", {"rewards": {"a": -1, "b": 2}}),
        ("--reward-ranges a -1 2", {"reward_ranges": {"a": (-1, 2)}}),
        ("--turn --copy", {"turn": True, "copy": True}),
        ("--no-turn", {"turn": False}),
        ("--turn false", {"turn": False}),
        ("--turn True", {"turn": True}),
        ("--turn all", {"turn": "all"}),
        ("--data=--seed", {"data": "--seed"}),
        ("--data a b", {"data": ["a", "b"]}),
        ("--data None", {"data": None}),
    ],
)
def test_only_what_was_given_is_returned(line, given):
    assert parse("program", shlex.split(line), Options) == [given]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--sed 1", "unknown argument '--sed'; see program --help"),
        ("stray", "unknown argument 'stray'"),
        ("--no-seed", "unknown argument '--no-seed'"),
        ("--seed", "--seed takes INT, and got nothing"),
        ("--seed 1 2", "--seed takes INT, and got 1 2"),
        ("--threads 1 2", "--threads takes"),
        ("--bounds 1 --copy", "--bounds takes FLOAT FLOAT, and got 1"),
        ("--mode \x1b[31m", r"--mode takes {a,b}, and got '\x1b[31m'"),
        ("--rewards a", "--rewards takes NAME WEIGHT"),
        ("--turn yes", "--turn takes"),
        ("--turn --no-turn", "--turn and --no-turn"),
    ],
)
def test_a_bad_flag_is_named_and_nothing_is_printed(line, cause, capsys):
    with pytest.raises(wb.InputError) as raised:
        parse("program", shlex.split(line), Options)
    assert cause in str(raised.value)
    assert capsys.readouterr() == ("", "")


def test_the_help_gives_each_flags_text_and_default(capsys):
    with pytest.raises(SystemExit, match="0"):
        parse("program", ["--help"], Options)
    assert "Some sizes. (default: 8 4)" in capsys.readouterr().out
