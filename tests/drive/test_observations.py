import pytest

from worldbatch import Layout
from worldbatch.drive import DriveEnv, DriveOptions

EVERY_PART = {
    "dynamics": "jerk",
    "observe_speed_limit": True,
    "signal_slots": 2,
    "occlusion": True,
    "lidar_rays": 5,
    "raster_size": 3,
}


def columns_in(cell, slots):
    """Read "4", "4-9" or "4 + 7i"."""
    if cell.endswith("i"):
        first, stride = map(int, cell[:-1].split("+"))
        return range(first, first + slots * stride, stride)
    ends = [int(end) for end in cell.split("-")]
    return range(ends[0], ends[-1] + 1)


@pytest.mark.parametrize(
    "options",
    [EVERY_PART, {"encoding": "plain"}, {"preset": "gpudrive"}, {"preset": "pufferdrive"}],
)
def test_the_layouts_table_explains_each_column_once_and_directions_have_a_frame(options):
    layout = Layout(DriveEnv.describe(DriveOptions.parse({"towns": 1, **options})).parts)
    named = []
    for line in str(layout).splitlines()[2:]:
        part, _, cell, _, meaning = line[2:-2].split(" | ")
        named += columns_in(cell, layout[part].shape[-1])
        assert meaning
    assert sorted(named) == list(range(layout.width))
    assert {part.name for part in layout if not part.frame} <= {"speed_limit"}
