import colorsys
import re

import numpy as np
import pytest

from worldbatch import view
from worldbatch.pack import drawing
from worldbatch.pack.boxes import Box, Order
from worldbatch.pack.exact.planning import plan_online
from worldbatch.pack.loading_sheet import loading_sheet


@pytest.mark.parametrize("size", [(10, 10, 10), (587, 233, 220), (0.8, 0.7, 2)])
@pytest.mark.parametrize("bins", [1, 5])
def test_full_bins_are_seen_whole_and_apart(size, bins):
    def painted(shown):
        corners, sizes = np.zeros((len(shown), 3)), [size] * len(shown)
        frame = view.draw(drawing.picture([size] * bins, corners, sizes, bins=shown), (320, 180))
        return np.ptp(frame, axis=2) > 45

    together = painted(range(bins))
    assert together.mean() > 0.1
    assert not together[[0, -1]].any()
    assert not together[:, [0, -1]].any()
    assert together.sum() == pytest.approx(bins * painted([0]).sum(), rel=0.02)


def test_the_overview_says_whose_bin_is_whose():
    plans = [plan_online(Order(name, [Box((1, 1, 1))], (2, 1, 1))) for name in "AB"]
    assert drawing.overview(plans).caption == "2 bins, filled to 50.0% (A), 50.0% (B)"


def test_pictures_and_videos_give_each_product_its_colour_on_the_sheet():
    boxes = [Box((1, 1, 1), name=name, stop=stop) for name, stop in (("a", 2), ("b", 2), ("a", 1))]
    plan = plan_online(Order("A", boxes, (2, 1, 1)))
    tones = re.findall(r"--h: (\d+); --s: (\d+)%; --l: (\d+)%", loading_sheet([plan]))
    first, second = (
        255 * np.array(colorsys.hls_to_rgb(hue / 360, lightness / 100, saturation / 100))
        for hue, saturation, lightness in np.array(tones[:2], int)
    )
    (shown,) = drawing.overview([plan]).shapes
    np.testing.assert_allclose(shown.colour[:, :3], [first, second, first], atol=1)
    full_bin = list(drawing.video_pictures([plan], pause=1))[2]
    filmed = np.concatenate([each.colour[:, :3] for each in full_bin.shapes])
    np.testing.assert_allclose(filmed, [first, second], atol=1)


def test_a_loading_adds_the_boxes_in_order_by_its_stride():
    positions = [(x, 0, 0) for x in range(5)]
    pictures = list(drawing.loading((5, 1, 1), positions, [(1, 1, 1)] * 5, "bde.", stride=2))
    assert [picture.caption for picture in pictures] == ["b", "d", "e", "."]
    shown = [np.concatenate([boxes.centre[:, 0] for boxes in each.shapes]) for each in pictures]
    assert [list(xs - 0.5) for xs in shown] == [list(range(count)) for count in (2, 4, 5, 5)]


def test_a_video_of_a_large_plan_takes_several_boxes_a_step_and_counts_the_unplaced():
    boxes = [Box((1, 1, 1), name=f"product {number % 2}") for number in range(700)]
    pole = Box((99, 1, 1), name="pole")
    plans = [
        plan_online(Order(name, each, (10, 10, 10)))
        for name, each in (("A", [*boxes, pole]), ("B", [pole, pole]))
    ]
    summary = [
        picture.caption.splitlines()[1] for picture in drawing.video_pictures(plans, pause=1)
    ]
    assert (summary[0], summary[-1]) == ("1 to 4 of 700: 2 products", "2 boxes unplaced")
