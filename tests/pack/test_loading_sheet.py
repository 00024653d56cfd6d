import io
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.view import chromium
from worldbatch.pack.boxes import THIS_SIDE_UP, Box, Order, Rules
from worldbatch.pack.exact.load import Load
from worldbatch.pack.exact.plan import Plan
from worldbatch.pack.loading_sheet import loading_sheet

PHONE = (360, 640)
DESKTOP = (1280, 720)
TIMES = "\N{MULTIPLICATION SIGN}"
NAMES = ["</script><img src=x onerror=alert(1)>", '"it\'s" <!-- &amp; {{ 7 }}', "ש" + "w" * 300]
LINES = """(element) => {
    const range = document.createRange();
    range.selectNodeContents(element);
    return range.getClientRects().length;
}"""

CRATE = Box((4, 2, 1), 3, THIS_SIDE_UP, name="crate")
VASE = Box((1, 1, 2), 2, max_load=0, name="vase")
POLE = Box((99, 1, 1), name="pole")


def load_of(size, *placements, **rules):
    """Each placement is a box, its x and y, and optionally its orientation."""
    load = Load(size, Rules(**rules))
    for box, *where in placements:
        load.add(box, load.lower(box, *where))
    return load


def plan_of(*loads, unplaced=(), name="A"):
    boxes = [*(box for load in loads for box in load.boxes), *unplaced]
    order = Order(name, boxes, loads[0].size, loads[0].rules, "dm", "kg")
    return Plan(order, list(loads), list(unplaced))


def two_bins():
    first = load_of((4, 4, 4), (CRATE, 0, 0), (CRATE, 0, 2), (CRATE, 1, 0, 1), (VASE, 1.5, 2))
    return plan_of(first, load_of((2, 2, 2), (VASE, 0, 1)), unplaced=[POLE, POLE])


@pytest.fixture(scope="module")
def browser():
    with chromium.launched("--disable-gpu") as browser:
        yield browser


@pytest.fixture
def opened(browser, tmp_path):
    def opened(*plans, size=PHONE, **options):
        (tmp_path / "sheet.html").write_text(loading_sheet(plans), "utf-8")
        return chromium.page_of(browser, (tmp_path / "sheet.html").as_uri(), size, **options)

    return opened


def in_chromium(test):
    return pytest.mark.slow(chromium.needs_chromium(test))


def words(locator):
    return " ".join(locator.inner_text().split())


def rows(page, table):
    return [words(row) for row in page.locator(f"{table} tbody tr:visible").all()]


def is_on_screen(page, selector):
    box = page.locator(selector).bounding_box()
    ends = box["x"] + box["width"], box["y"] + box["height"]
    return min(box["x"], box["y"]) >= 0 and all(np.less_equal(ends, [*page.viewport_size.values()]))


def test_2000_boxes_in_30_bins_take_under_350_kb():
    boxes = [Box((100, 200, 150), 2, name=f"Article number {number}") for number in range(20)]
    placements = [(boxes[step % 20], step % 12 * 100, step // 12 % 4 * 200) for step in range(67)]
    page = loading_sheet([plan_of(*[load_of((1200, 800, 1500), *placements)] * 30)])
    assert page.count("<td>Article number") == 2010
    assert len(page.encode()) < 350_000


def test_the_title_names_the_orders():
    load = load_of((4, 4, 4), (CRATE, 0, 0))
    plans = [plan_of(load, name=name) for name in ("<b>", "B", "C")]
    assert "<title>Loading sheet: order B</title>" in loading_sheet(plans[1:2])
    assert "<title>Loading sheet: order &lt;b&gt; and 2 more</title>" in loading_sheet(plans)


@in_chromium
@pytest.mark.parametrize("size", [PHONE, (740, 340), DESKTOP])
def test_it_starts_paused_and_steps_through_the_bins_by_button_and_key(opened, size):
    with opened(two_bins(), size=size) as page:
        page.clock.install()
        page.reload()
        page.clock.run_for(5000)
        card = page.locator("#card")
        assert words(card).startswith("Box 1 of 4 crate On the floor")
        assert page.locator("#previous").is_disabled()
        assert all(is_on_screen(page, each) for each in ("#card", "#views", "#previous", "#next"))

        page.click("#next")
        page.keyboard.press("ArrowRight")
        assert words(card) == (
            "Box 3 of 4 crate On boxes 1, 2 · 3 kg, this side up "
            "dm x y z Position 1 0 1 Size as turned 2 4 1"
        )
        assert words(page.locator("[aria-current]")) == f"3 crate 1 0 1 2 {TIMES} 4 {TIMES} 1"
        page.keyboard.press("End")
        assert words(card).startswith("Bin 1 of 2 Loaded Another bin follows.")
        page.click("#next")
        assert words(card).startswith("Box 1 of 1 vase On the floor · 2 kg, nothing on top")
        assert rows(page, ".steps") == [f"1 vase 0 1 0 1 {TIMES} 1 {TIMES} 2"]
        assert f"Size 2 {TIMES} 2 {TIMES} 2 dm" in words(page.locator(".bin:visible"))
        page.click("#previous")
        page.keyboard.press("ArrowLeft")
        assert words(card).startswith("Box 4 of 4 vase On box 3")

        page.click("#play")
        page.clock.run_for(5000)
        assert words(card).startswith("Bin 2 of 2 Loaded That was the last bin.")
        assert page.locator("#next").is_disabled()
        assert words(page.locator("#play")) == "Play"


@in_chromium
def test_a_step_is_reached_by_its_number_or_row_and_survives_a_reload(opened):
    with opened(two_bins()) as page:
        progress = page.locator("#progress")
        for typed, shown in ("3", "Box 3 of 4"), ("", "Box 3 of 4"), ("-7", "Box 1 of 4"):
            page.fill("#step", typed)
            page.keyboard.press("Enter")
            assert words(progress) == shown
        page.locator(".steps tbody tr").nth(3).click()
        assert words(progress) == "Box 4 of 4"
        assert is_on_screen(page, "#card")
        page.select_option("#bins", "Bin 2 of 2")
        expect(page).to_have_url(re.compile("#bin-2-step-1$"))
        page.reload()
        assert words(progress) == "Box 1 of 1"


@in_chromium
def test_a_box_at_the_bottom_of_a_shaft_is_seen_from_every_side(opened):
    wall, cube = Box((2, 1, 6), name="wall"), Box((1, 1, 1), name="cube")
    walls = [(wall, 0, 0), (wall, 2, 0, 1), (wall, 1, 2), (wall, 0, 1, 1)]
    with opened(plan_of(load_of((3, 3, 6), *walls, (cube, 1, 1))), size=DESKTOP) as page:
        page.fill("#step", "5")
        page.keyboard.press("Enter")
        for _ in range(4):
            for view in "#oblique", "#plan":
                shot = page.screenshot(clip=page.locator(f"{view} .current").bounding_box())
                red, green, blue = np.array(Image.open(io.BytesIO(shot)).convert("RGB"), int).T
                is_cube = (red > green + 60) & (red > blue + 40) & (blue > green)  # walls are blue
                assert is_cube.mean() > 0.4
            assert 0 < page.locator("#oblique [data-state=ghost]").count() < 4
            page.keyboard.press("t")
        assert page.locator("#oblique .label:visible").all_inner_texts() == ["x", "y", "z"]


def first_hit(load, point, direction):
    """Return the box whose surface lies farthest along a line, by marching in small steps."""
    points = point + np.linspace(20, -20, 2000)[:, None, None] * direction
    low, size, _ = map(np.array, zip(*load.poses, strict=True))
    _, boxes = np.nonzero(((low < points) & (points < low + size)).all(axis=2))
    return boxes[0] if len(boxes) else None


@in_chromium
def test_boxes_that_hide_each_other_in_a_cycle_are_drawn_as_rays_meet_them(opened):
    placements = [((2, 2, 2), 0, 0), ((2, 4, 2), 4, 0), ((2, 2, 6), 2, 2), ((6, 2, 2), 0, 0)]
    load = load_of((6, 4, 6), *((Box(size), x, y) for size, x, y in placements), min_support=0.5)
    with opened(plan_of(load), size=DESKTOP) as page:
        page.keyboard.press("End")
        assert page.locator("#oblique clipPath").count()
        # The floor's sides and a wall's height give the projection, from the bin to the drawing.
        floor, wall = (
            np.array(re.findall(r"[-\d.]+", path.get_attribute("d")), float).reshape(4, 2)
            for path in (page.locator(f"#oblique .{name}").first for name in ("floor", "wall"))
        )
        projection = np.column_stack([floor[1], floor[3], wall[3]]) / load.size
        direction = np.cross(*projection)
        direction *= np.sign(direction[2]) / np.linalg.norm(direction)
        points = np.random.default_rng(0).uniform(0, load.size, (400, 3))
        drawn = page.locator("#oblique svg").first.evaluate(
            """(svg, points) => points.map(([x, y]) => {
                const at = new DOMPoint(x, y).matrixTransform(svg.getScreenCTM());
                const boxes = document.elementsFromPoint(at.x, at.y).map((e) => e.closest(".box"));
                return boxes.find(Boolean)?.classList[1] ?? "cNone";
            })""",
            (points @ projection.T).tolist(),
        )
    expected = [f"c{first_hit(load, point, direction)}" for point in points]
    assert len(set(expected)) == 5
    assert np.mean(np.array(drawn) == expected) > 0.98  # edges have a width


@in_chromium
def test_stops_the_door_and_the_centre_of_gravity_are_shown(opened):
    late, early = (Box((2, 2, 1), 5, name="crate", stop=stop) for stop in (2, 1))
    load = load_of((8, 2, 2), (late, 0, 0), (early, 2, 0), door=True)
    with opened(plan_of(load)) as page:
        assert words(page.locator("#name")) == "crate stop 2"
        assert rows(page, ".products") == [f"2 crate 2 {TIMES} 2 {TIMES} 1 5 kg"]
        page.keyboard.press("End")
        assert words(page.locator("#facts")).startswith(
            f"Centre of gravity x 2, y 1, z 0.5 dm Withstands a sideways push of {load.push:.2f} g"
        )
        floor, centre, door = (
            page.locator(f"#plan {each}").bounding_box()
            for each in (".floor", ".centre", "path.door")
        )
        right = floor["x"] + floor["width"]  # x runs to the left
        along = [(right - box["x"] - box["width"] / 2) / floor["width"] for box in (centre, door)]
        assert along == pytest.approx([2 / 8, 1], abs=0.02)


@in_chromium
def test_names_stay_text_and_on_a_phones_screen(opened):
    boxes = [Box((1, 1, 1), name=name) for name in NAMES]
    load = load_of((3, 1, 1), *((box, x, 0) for x, box in enumerate(boxes)))
    unplaced = [Box(POLE.size, name=name) for name in NAMES]
    with opened(*(plan_of(load, unplaced=unplaced, name=name) for name in NAMES)) as page:
        assert page.title() == f"Loading sheet: order {NAMES[0]} and 2 more"
        for name, row in zip(NAMES, rows(page, ".steps"), strict=True):
            assert words(page.locator("#name")) == name
            assert name in row
            assert name in words(page.locator("#unplaced"))
            assert page.evaluate("document.documentElement.scrollWidth") == PHONE[0]
            page.keyboard.press("ArrowRight")
        assert not page.locator("img").count()


@in_chromium
def test_converted_lengths_are_rounded_and_fit_a_narrow_phone_unbroken(opened):
    cube = Box((400 / 25.4,) * 3, name="cube")
    load = Load((32, 32, 32))
    assert all(load.try_add(cube) for _ in range(8))
    with opened(plan_of(load), size=(320, 568)) as page:
        page.keyboard.press("End")
        page.keyboard.press("ArrowLeft")
        assert words(page.locator("#position")) == "Position 15.748 15.748 15.748"
        assert re.fullmatch(r"On box \d", words(page.locator("#notes")))
        assert is_on_screen(page, "#pose")
        cells = page.locator("#pose td").all()
        assert all(cell.evaluate(LINES) <= 1 for cell in cells)


@in_chromium
def test_without_scripts_every_table_is_there(opened):
    with opened(two_bins(), java_script_enabled=False) as page:
        assert len(rows(page, ".steps")) == 5
        assert rows(page, "#unplaced")[0].startswith(f"2 pole 99 {TIMES} 1 {TIMES} 1 dm it is too")
        assert not page.locator("button:visible").count()


@in_chromium
def test_an_order_of_which_nothing_fits_lists_its_boxes(opened):
    with opened(Plan(Order("A", [POLE], (4, 4, 4)), [], [POLE])) as page:
        assert is_on_screen(page, "#unplaced")


@in_chromium
def test_on_paper_each_bin_has_its_own_page_and_each_box_a_number_in_a_layer(opened):
    with opened(two_bins(), size=DESKTOP) as page:
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 2
        page.emulate_media(media="print")
        layers = page.locator(".layers figure:visible").all()
        steps = [sorted(layer.locator("text").all_text_contents()) for layer in layers]
        assert steps == [["1", "2"], ["3"], ["4"], ["1"]]
        assert len(rows(page, ".steps")) == 5
        assert page.locator("#unplaced").is_visible()
        assert not page.locator("button:visible").count()
