"""What a notebook asks of an object: `_repr_png_` and `_repr_html_`."""

import io
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import worldbatch as wb
from tests.drive.drawing.test_pictures import ODD_ROADS, STREET
from worldbatch import view
from worldbatch.drive import Scene, drawing
from worldbatch.drive.drawing import streets
from worldbatch.pack.boxes import Box, Order
from worldbatch.pack.exact.planning import plan_online


def picture_of(thing):
    return np.array(Image.open(io.BytesIO(thing._repr_png_())))


def table_of(thing):
    table = ElementTree.fromstring(thing._repr_html_())
    return table.findtext("caption"), [[cell.text for cell in row] for row in table.iter("tr")]


def test_a_scene_shows_its_cars_and_their_ways():
    pixels = picture_of(STREET)  # at 12 pixels a metre
    assert tuple(pixels[270, 480 - 12 * 20]) == drawing.CONTROLLED[0]
    assert tuple(pixels[240, 480]) == streets.ASPHALT
    assert pixels[270, 480, 2] > 150


@pytest.mark.parametrize(
    "fields", [{"position": []}, {"position": [[(3, 4)]], "valid": False, "roads": ODD_ROADS}]
)
def test_a_bare_scene_shows_too(fields):
    assert picture_of(Scene(**fields)).shape == (540, 960, 3)


def test_without_pillow_a_scene_is_left_to_its_text(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert STREET._repr_png_() is None


def test_frames_show_their_first():
    frames = view.Frames(5, lambda row: view.Picture(background=(row, 0, 0)))
    assert picture_of(frames[3:])[0, 0, 0] == 3
    assert frames[5:]._repr_png_() is None


def test_a_memory_plan_shows_the_table_that_it_prints():
    plan = wb.plan("pack", num_envs=100)
    shown = [" ".join(filter(None, row)) for row in table_of(plan)[1]]
    assert shown == [" ".join(line.split()) for line in str(plan).splitlines()]


def test_a_packing_plan_lists_its_boxes_with_names_as_text():
    boxes = [Box((1, 1, 1), name="<b>tea & cake"), Box((9, 9, 9), name="piano")]
    caption, rows = table_of(plan_online(Order("<i>", boxes, (2, 1, 1))))
    assert caption == "order <i>: 2 boxes, 1 bin, 1 unplaced"
    assert rows[1:] == [
        ["1", "1", "0", "0", "0", "1 x 1 x 1", "<b>tea & cake"],
        ["unplaced", None, None, None, None, "9 x 9 x 9", "piano"],
    ]


def test_a_long_packing_plan_is_cut_and_says_so():
    caption, rows = table_of(plan_online(Order("a", [Box((9, 9, 9))] * 600, (1, 1, 1))))
    assert (len(rows), caption.endswith("the first 500 are listed")) == (501, True)
