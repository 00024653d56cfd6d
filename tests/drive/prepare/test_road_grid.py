"""The road grid of a map that is too large for one level of cells."""

import numpy as np
import pytest

import worldbatch as wb
from worldbatch.drive import Road
from worldbatch.drive.scene import bare_map


def town_with_a_road_at(metres):
    (town,) = wb.drive.generate_closed_towns(1)
    far = Road("edge", [(metres, metres), (metres + 1, metres)], z=0)
    return bare_map("town", [*town.roads, far], town.lights)


def observations(scenes, **options):
    with wb.make("drive", scenes=scenes, added_cars=100, threads=1, **options) as env:
        return env.reset(seed=0)[0]


@pytest.mark.parametrize("metres", [3000, 60_000])
def test_a_far_road_changes_nothing_that_cars_observe(metres):
    near = observations(town_with_a_road_at(700))
    np.testing.assert_array_equal(observations(town_with_a_road_at(metres)), near)


def test_a_stored_large_map_gets_its_grid_again_for_more_slots(tmp_path):
    town = town_with_a_road_at(3000)
    wb.drive.convert([town], tmp_path / "store")
    options = {"lane_slots": 20, "radius": 80}
    streamed = observations(tmp_path / "store", **options)
    np.testing.assert_allclose(streamed, observations(town, **options), atol=0.02)
