"""A program that was written against a release keeps working. So lines may only be added."""

from pathlib import Path

from tests.released.surface import COMMANDS, surface
from worldbatch import cli


def test_the_public_names_arguments_and_flags_are_the_pinned_ones():
    pinned = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
    current = set(surface())
    assert sorted(pinned - current) == [], "these were public, and are gone or changed"
    assert sorted(current - pinned) == [], "pin these: see tests/released/surface.py"


def test_every_command_is_pinned():
    assert {command.split()[0] for command in COMMANDS} == set(cli.COMMANDS)
