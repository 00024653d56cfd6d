import logging

import pytest

from worldbatch.util.errors import InputError
from worldbatch.util.text import csv_cell, printable


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("a\x1b[31mb", r"a\x1b[31mb"),
        ("a\r\nb\x9b\x07", r"a\r\nb\x9b\x07"),
        ("a\N{RIGHT-TO-LEFT OVERRIDE}b", r"a\u202eb"),
        ("not utf-8 \udcff", r"not utf-8 \udcff"),
        ("箱\N{IDEOGRAPHIC SPACE}ü [red]", "箱 ü [red]"),
        ("a\N{ZERO WIDTH NON-JOINER}b", "a\N{ZERO WIDTH NON-JOINER}b"),
    ],
)
def test_only_what_a_terminal_would_obey_is_spelled_out(name, shown):
    assert printable(name) == shown


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@A1", " \n=1", "\tx", "\uff1d1"])
def test_a_formula_becomes_text(name):
    assert csv_cell(name) == f"'{name}"


@pytest.mark.parametrize("name", ["", "a-b", "637f20cafde22ff8"])
def test_an_ordinary_name_is_not_changed(name):
    assert csv_cell(name) == name


def test_errors_and_warnings_spell_out_escape_codes(caplog):
    assert str(InputError("a\x1bb\nc")) == "a\\x1bb\nc"
    logging.getLogger("worldbatch").warning("scene %s", "100%\x1b\n")
    assert caplog.messages == [r"scene 100%\x1b\n"]
