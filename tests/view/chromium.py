"""A headless Chromium that reaches no host but this one, and what its pages show."""

import contextlib
import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")

PLAY = ".tabler-icon-player-play-filled"
_PATCH = 1000  # pixels; more than the blue of the panel's own controls
_WEBGL = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def launched(*flags):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[*_FLAGS, *flags]
        )
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def page_of(browser, url, size, **options):
    """Yield the page. It fails if it raises an error, or asks for anything from elsewhere."""
    viewport, errors, asked = dict(zip(("width", "height"), size, strict=True)), [], []
    with browser.new_page(viewport=viewport, offline=url.startswith("file:"), **options) as page:
        page.set_default_timeout(120_000)
        page.on("pageerror", errors.append)
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        yield page
    assert errors == []
    assert [each for each in asked if not each.startswith((url, "data:", "blob:"))] == []


@contextlib.contextmanager
def opened(url, size=(640, 480)):
    """Yield a page of viser's, in a browser of its own."""
    with launched(*_WEBGL) as browser, page_of(browser, url, size) as page:
        # Viser warns that there is no GPU, over a corner of the world.
        page.add_style_tag(content=".mantine-Notifications-root { display: none }")
        yield page


def wait_until(page, holds, find=None, tries=60):
    """Look until something holds of what `find` sees in the pixels, and return what it saw."""
    for _ in range(tries):
        shot = page.screenshot(clip=page.locator("#root").bounding_box())  # without the legend
        seen = (find or _primaries)(np.array(Image.open(io.BytesIO(shot)), int))
        if holds(seen):
            return seen
        page.wait_for_timeout(150)
    raise AssertionError("the page never showed it")


def wait_for(page, **shown):
    """Wait until each named primary colour covers a patch of the page, or none."""
    return wait_until(
        page, lambda seen: all((seen[name].sum() > _PATCH) == shown[name] for name in shown)
    )


def _primaries(pixels):
    pixels = pixels[:-50, :, :3]  # above the bar
    levels = np.sort(pixels)
    strong, channel = levels[..., 2] - levels[..., 1] > 60, pixels.argmax(axis=2)
    return {name: strong & (channel == at) for at, name in enumerate(["red", "green", "blue"])}


def scrub(page, share):
    """Click this far along a replay's bar, which also pauses it."""
    bar = page.locator(".mantine-Slider-trackContainer").bounding_box()
    place = bar["x"] + share * bar["width"], bar["y"] + bar["height"] / 2
    page.mouse.click(*place)
    page.locator(PLAY).wait_for()  # on a slow machine it has played on until now
    page.mouse.click(*place)
