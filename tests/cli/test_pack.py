import contextlib
import csv
import io
import json
import re
import shlex
from pathlib import Path

import imageio_ffmpeg
import pytest
from PIL import Image

from tests.pack import checker
from tests.pack.formats.test_orders import workbook
from worldbatch.cli import main

EXAMPLE = (Path(__file__).parents[2] / "examples/office.csv").read_text()
CUBES = "Item,Length (cm),Width (cm),Height (cm),Qty,Weight (kg)\ncube,10,10,10,4,2\n"


@pytest.fixture
def pack(tmp_path, capsys, monkeypatch):
    """Run the command on an order's text, and return its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def pack(order, flags):
        Path("order.csv").write_text(order, encoding="utf-8")
        status = main(["pack", "order.csv", "--effort", "0.02", *shlex.split(flags)])
        return status, *capsys.readouterr()

    return pack


def items_of_example():
    for name, *sides, quantity, weight, up, load in csv.reader(EXAMPLE.splitlines()[1:]):
        size, vertical = tuple(map(int, sides)), (up == "no", up == "no", True)
        item = checker.Item(name, size, float(weight), vertical, int(load) if load else None)
        yield from [item] * int(quantity)


@pytest.mark.parametrize("mode", ["", "--online", "--online --open-bins 3"])
def test_every_rule_given_as_a_flag_is_kept(pack, mode):
    flags = "--max-weight 150000g --max-load 30 --min-support 0.9 --height-tolerance 1cm --gap 5"
    _, out, err = pack(EXAMPLE, f"--bin 1.2m 800 150cm --json {flags} --overhang 20 {mode}")
    (plan,) = json.loads(out)["orders"]
    rules = {
        "min_support": 0.9,
        "height_tolerance": 10,
        "gap": 5,
        "overhang": 20,
        "equilibrium": True,
    }
    assert not checker.faults(plan, list(items_of_example()), max_weight=150, max_load=30, **rules)
    assert (plan["bins"][0]["size"], plan["unplaced"]) == ([1200, 800, 1500], [])
    assert err == (
        "lengths in mm, weights in kg; max weight 150, max load 30, min support 0.9, "
        "height tolerance 10, gap 5, overhang 20\n"
    )


def test_json_is_in_the_units_of_the_file(pack):
    order = "order,name,l (cm),w (cm),h (cm)\n007,tin,5,20,10\n007,pole,99,1,1\n"
    status, out, err = pack(order, "--bin 200mm 5 0.4m --json --this-side-up")
    tin = {"name": "tin", "row": 2, "weight": None, "position": [0, 0, 0], "size": [20, 5, 10]}
    bins = [{"size": [20, 5, 40], "utilisation": 0.25, "boxes": [tin | {"orientation": "WLH"}]}]
    unplaced = [{"name": "pole", "row": 3, "weight": None, "size": [99, 1, 1]}]
    units = {"length_unit": "cm", "weight_unit": None}
    assert json.loads(out) == {
        "orders": [{"id": "007", **units, "bins": bins, "unplaced": unplaced}],
        "warnings": ["order 007: 1 of 2 boxes fit no bin, and are unplaced"],
    }
    assert (status, err.count("1 of 2 boxes fit no bin")) == (0, 1)


def test_the_screen_and_the_csv_list_each_box_in_loading_order(pack):
    _, out, err = pack(CUBES + "pole,99,1,1,1,1\n", "--bin 10 10 30 --csv plan.csv")
    assert out.splitlines()[2:9] == [
        "order order: 5 boxes, 2 bins, 1 unplaced",
        "",
        "bin 1: 10 x 10 x 30 cm, 3 boxes, 100.0% full, loaded to a height of 30, 6 kg",
        "step  x  y   z  size as turned  name",
        "   1  0  0   0    10 x 10 x 10  cube",
        "   2  0  0  10    10 x 10 x 10  cube",
        "   3  0  0  20    10 x 10 x 10  cube",
    ]
    assert "pole, 99 x 1 x 1: it is too large" in out
    assert "under 1%" not in err
    rows = csv.DictReader(Path("plan.csv").read_text().splitlines())
    assert [(row["bin"], row["z"], row["orientation"], row["row"]) for row in rows] == [
        *[("1", z, "LWH", "2") for z in ("0", "10", "20")],
        ("2", "0", "LWH", "2"),
        ("unplaced", "", "", "3"),
    ]


def test_equal_boxes_keep_their_own_rows(pack):
    out = pack("name,l,w,h\ntin,1,1,1\n\ntin,1,1,1\n", "--bin 2 2 2 --json")[1]
    assert [box["row"] for box in json.loads(out)["orders"][0]["bins"][0]["boxes"]] == [2, 4]


def test_the_flags_that_refusals_suggest_settle_them_together(pack):
    order = 'l,w,h,qty,G.W.,"Bob\'s `ls`, old"\n1,1,1,2,8,7\n'
    flags = "--bin 2 2 2 --json"
    for _ in range(2):
        status, _, err = pack(order, flags)
        assert status == 2
        flags += " " + re.findall(r"--columns .*?(?= .meanings| or --columns|$)", err)[-1]
    boxes = json.loads(pack(order, flags)[1])["orders"][0]["bins"][0]["boxes"]
    assert [box["weight"] for box in boxes] == [4, 4]


def test_a_page_is_written_even_if_nothing_fits(pack):
    assert pack(CUBES, "--bin 5 5 5 --html plan.html")[0] == 0
    assert Path("plan.html").exists()
    assert "up to 10,000 boxes" in pack("l,w,h,qty\n1,1,1,10001", "--bin 5 5 5 --html a.html")[2]


def test_names_stay_text(pack):
    names = ["=1+1", "@SUM(A1)", "[red]é\x1b[2J", "</script><b>bold"]
    order = "name,l,w,h\n" + "".join(f"{name},1,1,1\n" for name in names)
    _, out, _ = pack(order, "--bin 2 2 1 --online --csv plan.csv --html plan.html --encoding utf-8")
    assert "[red]é\\x1b[2J" in out
    rows = csv.DictReader(Path("plan.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [row["name"] for row in rows] == ["'=1+1", "'@SUM(A1)", *names[2:]]
    assert "<b>bold" not in Path("plan.html").read_text(encoding="utf-8")


def test_a_suspect_plan_draws_a_warning(pack):
    assert "under 1%" in pack(CUBES, "--bin 1200 800 1500")[2]
    assert "weigh 0" in pack("l,w,h,weight\n1,1,1,0\n", "--bin 1 1 1 --max-weight 5")[2]
    assert "to be in lb" in pack("l,w,h,weight\n1,1,1,2\n", "--bin 1 1 1 --max-weight 5lb")[2]


@pytest.mark.parametrize("limit", ["--max-weight 9", "--max-load 9"])
def test_a_limit_needs_the_weight_of_every_box(pack, limit):
    order, flags = CUBES + "anvil,10,10,10,1,n/a\n", f"--bin 10 10 50 {limit}"
    status, _, err = pack(order, flags)
    assert (status, "no weight for 'anvil'" in err) == (2, True)
    assert "5 boxes, 1 bin" in pack(order, f"{flags} --default-weight 1000g")[1]
    assert "8 kg and 1 box of unknown weight" in pack(order, "--bin 10 10 50")[1]


def test_a_file_without_units_takes_those_of_the_flags(pack):
    assert "bin 1: 120 x 80 x 90 cm" in pack("l,w,h\n50,50,50\n", "--bin 1.2m 80 90 --unit cm")[1]
    assert "lengths in mm" in pack("l,w,h\n50,50,50\n", "--bin 120mm 80mm 90mm")[1]


def test_warnings_are_printed_with_a_plan_and_not_with_an_error(pack):
    order = "l,w,h,colour\n50,50,50,red\n"
    assert pack(order, "--bin 90mm 90mm 90mm")[2].splitlines() == [
        "warning: columns not used: 'colour'",
        "warning: the file names no unit, and is taken to be in mm; --unit sets another",
    ]
    assert pack(order, "")[2].count("\n") == 1


def test_a_bare_number_is_refused_where_sheets_differ_in_unit(tmp_path, capsys):
    sheets = {unit: [[f"l ({unit})", "w", "h"], [9, 9, 9]] for unit in ("cm", "mm")}
    command = ["pack", str(workbook(tmp_path / "a.xlsx", **sheets)), "--bin"]
    assert main([*command, "90", "90", "90"]) == 2
    assert "the orders mix cm and mm" in capsys.readouterr().err
    assert main([*command, "9cm", "9cm", "9cm"]) == 0


def test_the_bin_may_be_one_word(pack):
    assert pack(CUBES, "--bin 20x100mmx0.3m") == pack(CUBES, "--bin 20 10 30")
    assert pack(CUBES, "--bin 200x100x300mm") == pack(CUBES, "--bin 20 10 30")


def test_equal_unplaced_boxes_share_a_line(pack):
    assert "cube, 10 x 10 x 10, 4 times: it is too large" in pack(CUBES, "--bin 5 5 5")[1]


def test_the_screen_may_be_a_string(pack):
    with contextlib.redirect_stdout(io.StringIO()) as screen:
        pack(CUBES, "--bin 20 20 10")
    assert "4 boxes, 1 bin" in screen.getvalue()


def test_the_order_may_stand_among_the_flags(pack, capsys):
    expected = pack(CUBES, "--online --bin 20 20 20 --gap 1 --json")[1]
    assert (
        main(["pack", "--online", "--bin", "20", "20", "20", "--gap", "1", "order.csv", "--json"])
        == 0
    )
    assert capsys.readouterr().out == expected


def test_the_loading_is_drawn_and_filmed(pack):
    assert pack(CUBES, "--bin 20 10 20 --picture bins.png --video loading.mp4")[0] == 0
    saturation = Image.open("bins.png").convert("HSV").getchannel("S")
    assert sum(saturation.histogram()[80:]) > 100_000
    assert imageio_ffmpeg.count_frames_and_secs("loading.mp4")[0] == 4 + 10


@pytest.mark.parametrize(
    "flag",
    [
        *("--bin 20 20", "--max-weight", "--max-load", "--default-weight", "--min-support"),
        *("--height-tolerance", "--gap", "--overhang", "--effort", "--online --open-bins"),
    ],
)
def test_any_number_in_a_flag_gives_a_plan_or_one_line(pack, flag):
    for number in "0", "-1", "nan", "inf", "1e-30", "1e11", "1e99", "9" * 50:
        status, out, err = pack(CUBES, f"--json --bin 20 20 20 {flag} {number}")
        if status:
            assert (status, out, err.count("\n")) == (2, "", 1)
        else:
            (plan,) = json.loads(out)["orders"]
            assert sum(len(each["boxes"]) for each in plan["bins"]) + len(plan["unplaced"]) == 4


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--bin L W H"),
        ("--bin 10 10", "--bin"),
        ("--bin 10 10 --json", "--bin takes three numbers"),
        ("--bin 20 20 20 --csv plan.xlsx", "end the name in .csv"),
        ("--bin 10 0 10", "--bin is"),
        ("--bin 10 10 9kg", "--bin: '9kg' is not a number"),
        ("--bin 20 20 20 --gap=-1", "--gap: -1 is negative"),
        ("--bin 20 20 20 --min-support 75", "min_support"),
        ("--bin 20 20 20 --unit mm", "the file is in cm"),
        ("--bin 20 20 20 --only other", "unknown order"),
        ("--bin 20 20 20 --encoding runes", "unknown encoding"),
        ("--bin 20 20 20 --csv order.csv", "would overwrite the order"),
        ("--bin 20 20 20 --csv plan.csv --html missing/plan.html", "cannot write"),
        ("--bin 2 2 2 --picture bins.png", "nothing to draw"),
    ],
)
def test_bad_flags_give_one_line_and_write_nothing(pack, flags, message):
    status, out, err = pack(CUBES, flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert [path.name for path in Path().iterdir()] == ["order.csv"]
