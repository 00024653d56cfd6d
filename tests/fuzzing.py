"""Damaged copies of good input, and a process with little memory to read them in."""

import copy
import os
import subprocess
import sys

import pytest
from hypothesis import strategies as st

MEMORY_CAP = 2 << 30

_ODD_WORDS = [
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0\0\xc0\x7f",
    b"\0\0\x80\x7f",
]
_ODD_TEXTS = [b"-1", b"0", b"1e308", b"nan", b"9" * 30, b'"', b",", b"\n", "é²".encode()]
_ODD_VALUES = [None, True, 0, -1, 0.5, 2**31, 2**70, 1e38, -1e308, "", "x", [], [[]], {}]


@st.composite
def damaged_bytes(draw, good):
    """Overwrite, insert, drop, repeat or cut off a few runs of bytes."""
    content = bytearray(good)
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.randoms(use_true_random=True)).randint(0, len(content))
        piece = draw(st.binary(min_size=1, max_size=4) | st.sampled_from(_ODD_WORDS + _ODD_TEXTS))
        run = slice(at, at + draw(st.integers(1, 64)))
        match draw(st.sampled_from(["overwrite"] * 4 + ["insert", "drop", "repeat", "cut"])):
            case "overwrite":
                content[at : at + len(piece)] = piece
            case "insert":
                content[at:at] = piece
            case "drop":
                del content[run]
            case "repeat":
                content[run] *= 2
            case "cut":
                del content[at:]
    return bytes(content)


@st.composite
def damaged_tree(draw, good):
    """Replace or drop a few members of nested dicts and lists, such as JSON's or TOML's."""
    tree = copy.deepcopy(good)
    for _ in range(draw(st.integers(1, 3))):
        parent = tree
        while parent:
            key = draw(
                st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent)))
            )
            child = parent[key]
            if child and isinstance(child, dict | list) and draw(st.integers(0, 5)):
                parent = child
                continue
            if draw(st.integers(0, 4)):
                parent[key] = copy.deepcopy(draw(st.sampled_from(_ODD_VALUES)))
            else:
                del parent[key]
            break
    return tree


def run_capped(program, *arguments, loads_torch=False):
    """Run Python source in 2 GB of address space, or of data where CUDA's code would not fit."""
    if sys.platform != "linux":
        pytest.skip("only Linux enforces a cap on memory")
    limit = "RLIMIT_DATA" if loads_torch else "RLIMIT_AS"
    cap = f"import resource; resource.setrlimit(resource.{limit}, ({MEMORY_CAP},) * 2)\n"
    return subprocess.run(
        [sys.executable, "-c", cap + program, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        check=False,
    )
