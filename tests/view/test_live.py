import gc
import socket
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import psutil
import pytest

import worldbatch as wb
from tests.view import chromium
from worldbatch import view

COLOURS = [(255, 0, 0), (0, 0, 255)]
FRAMES = view.Frames(2, lambda row: view.Picture([view.Boxes((0, 0), (2, 2, 2), 0, COLOURS[row])]))


def listening():
    return {each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"}


def test_a_viewer_serves_on_loopback_only_and_in_silence(capfd):
    before = listening()
    with view.Viewer() as viewer:
        viewer.show(FRAMES)
        assert listening() - before == {("127.0.0.1", viewer.port)}
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(viewer.url) as page:
            assert b"<html" in page.read()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("ending", ["viewer", "env", "dropped"])
def test_closing_the_viewer_or_the_env_frees_the_port_and_the_threads(ending):
    with wb.make("pack", num_envs=2, threads=1) as env:
        env.reset()
        before = listening(), set(threading.enumerate())
        viewer = view.Viewer(gymnasium.wrappers.vector.RecordEpisodeStatistics(env))
        viewer.show(env.render())
        port = viewer.port
        if ending == "dropped":
            del viewer
            gc.collect()
        else:
            {"viewer": viewer, "env": env}[ending].close()
            with pytest.raises(wb.Error, match="viewer is closed"):
                viewer.show(FRAMES)
        assert listening() == before[0]
        assert set(threading.enumerate()) <= before[1]
    with view.Viewer(port=port) as again:
        assert again.port == port


def test_a_port_in_use_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port, before = holder.getsockname()[1], listening()
        with pytest.raises(wb.InputError, match=f"port {port}: .*in use"):
            view.Viewer(port=port)
        assert listening() == before


@pytest.mark.parametrize("given", [{"port": -1}, {"port": 2**16}, {"port": "80"}, {"env": 8080}])
def test_a_bad_argument_is_named(given):
    with pytest.raises(wb.InputError, match=next(iter(given))):
        view.Viewer(**given)


def test_only_frames_are_shown():
    with view.Viewer() as viewer, pytest.raises(wb.InputError, match=r"env\.render\(\)"):
        viewer.show(FRAMES[0])


@pytest.mark.slow
@chromium.needs_chromium
def test_the_page_pauses_picks_a_row_and_keeps_a_note_as_text():
    note, threads = "<img src=x> **bold** {1 + 1}", set(threading.enumerate())
    with ThreadPoolExecutor(1) as loop, view.Viewer(title=note) as viewer:
        viewer.show(FRAMES, note=note)
        with chromium.opened(viewer.url, (900, 500)) as page:
            chromium.wait_for(page, red=True, blue=False)
            assert page.locator("textarea:visible").input_value() == note
            assert page.title() == note
            assert not page.locator("img[src=x]").count()

            page.get_by_label("pause").check()
            page.get_by_label("row", exact=True).fill("1")
            # The page sends in order, so the pause has arrived by the time that the row has.
            shows = []

            def play():
                while True:
                    viewer.show(FRAMES, fps=20)
                    shows.append(None)

            playing = loop.submit(play)
            chromium.wait_for(page, red=False, blue=True)
            count = len(shows)
            page.get_by_label("row", exact=True).fill("0")
            chromium.wait_for(page, red=True, blue=False)
            assert len(shows) == count

            viewer.close()  # while paused, and with the page open
            assert "closed" in str(playing.exception(timeout=60))
    assert set(threading.enumerate()) <= threads
