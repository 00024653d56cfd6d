import base64
import re

import msgspec
import numpy as np
import pytest
import zstandard
from playwright.sync_api import expect

from tests.view import chromium
from worldbatch import InputError, view

CAMERA = view.Oblique((0, 0, 0), (8, 8))
RED = view.Boxes((-2, 0, 1), (2, 2, 2), colour=(255, 0, 0))
BLUE = view.Boxes((2, 0, 1), (2, 2, 2), heading=0.5, colour=(0, 0, 255))
GROUND = [
    view.Polygons([[(-4, -3), (-4, 3), (0, 1), (4, 3), (4, -3)]], (0, 255, 0)),
    view.Lines([[(-4, 0), (4, 0)]], 0.1),
    view.Discs((0, 2), 1, (90, 90, 90), hole=0.5),
]


def recording_in(path):
    """Return the recording's timed messages and its length, unpacked as the page does."""
    packed = base64.b64decode(
        re.search(r'__VISER_EMBED_DATA__="(.+?)"', path.read_text("utf-8"))[1]
    )
    content = zstandard.decompress(packed[8:])
    recording = msgspec.msgpack.decode(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return recording["messages"], recording["durationSeconds"]


def test_a_replay_stores_each_shape_once_and_captions_as_text(tmp_path, capfd):
    caption, path = "</script><b>bold", tmp_path / "replay.html"
    moments = [([RED], ""), ([RED, BLUE], caption), ([RED], "")]
    view.save_replay([view.Picture(s, GROUND, CAMERA, text) for s, text in moments], path, fps=2)
    messages, seconds = recording_in(path)
    assert seconds == 1.5
    assert [
        time
        for time, each in messages
        if each.get("name", "").endswith("/edges") and "props" in each
    ] == [0, 0.5]
    assert {time for time, each in messages if each["type"] == "RemoveSceneNodeMessage"} == {1}
    assert not any("bold" in str(each) for _, each in messages)
    assert "<title>replay</title>" in path.read_text("utf-8")
    assert caption not in path.read_text("utf-8")
    assert capfd.readouterr() == ("", "")


def test_a_replay_that_fails_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="no picture"):
        view.save_replay([], tmp_path / "replay.html", fps=1)
    with pytest.raises(InputError, match="must end in"):
        view.Replay(tmp_path / "replay.txt", fps=1)
    with pytest.raises(KeyError), view.Replay(tmp_path / "replay.html", fps=1):
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_a_world_that_is_far_larger_or_elsewhere_is_framed_like_the_first(tmp_path):
    def moment(x, size):
        box = view.Boxes((x, 0, 0), (size,) * 3)
        return view.Picture([box], camera=view.Oblique((x, 0, 0), (4 * size, 4 * size)))

    view.save_replay([moment(0, 1), moment(0, 50), moment(1e7, 50)], tmp_path / "a.html", fps=1)
    points = [
        each["props"]["vertices"]
        for _, each in recording_in(tmp_path / "a.html")[0]
        if each["type"] == "MeshMessage"
    ]
    assert points == [points[0]] * 3  # viser stores equal arrays once, and refers to them


@pytest.mark.slow
@chromium.needs_chromium
def test_a_browser_plays_scrubs_orbits_and_zooms_without_a_network(tmp_path):
    caption = "</script><img src=x onerror=alert(1)>"
    legend = [view.LegendEntry(caption, (255, 0, 0))]
    moments = [view.Picture([RED], GROUND, CAMERA, caption, legend=legend)] * 10
    moments += [view.Picture([BLUE], GROUND, CAMERA, "blue", legend=legend)] * 30
    with view.Replay(tmp_path / "replay.html", fps=10, title=f"</title>{caption}") as replay:
        for moment in moments:
            replay.add(moment)
    with chromium.opened((tmp_path / "replay.html").as_uri(), (640, 600)) as page:
        assert page.title() == f"</title>{caption}"
        expect(page.locator("#legend li")).to_have_text([caption])
        chromium.scrub(page, 0.9)
        chromium.wait_for(page, blue=True, red=False, green=True)
        expect(page.locator("#caption")).to_have_text("blue")
        chromium.scrub(page, 0.1)
        red = chromium.wait_for(page, red=True, blue=False)["red"]
        expect(page.locator("#caption")).to_have_text(caption)
        assert not page.locator("img[src=x]").count()

        page.mouse.move(320, 240)
        page.mouse.wheel(0, 600)
        chromium.wait_until(page, lambda seen: 0 < seen["red"].sum() < 0.8 * red.sum())
        side = np.sign(red.nonzero()[1].mean() - 320)
        page.mouse.down()
        page.mouse.move(540, 240, steps=2)  # about half a turn
        page.mouse.up()
        chromium.wait_until(page, lambda seen: side * (seen["red"].nonzero()[1].mean() - 320) < 0)

        page.locator(chromium.PLAY).click()
        chromium.wait_for(page, blue=True)
