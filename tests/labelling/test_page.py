"""The page, in real Chromium."""

import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import write

from bindweed_cli import load
from bindweed_cli.core.boxes import iou
from bindweed_cli.datasets.loading import Reader

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
PATIENCE_MS = 240_000  # a busy machine is no failure
expect.set_options(timeout=PATIENCE_MS // 8)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        assert not os.environ.get("CI"), "CI must have chromium"
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser):
    """Open a server's page. No script may fail, and nothing may be fetched from elsewhere."""
    contexts, faults = [], []

    def open_page(server, screen="", **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1100, "height": 700}} | options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(server.address) or faults.append(request.url))
        page.goto(server.address + screen)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def spot(page, x, y):
    """Return where a point of the photo is on the screen."""
    world = page.locator("#world").bounding_box()
    return world["x"] + x * world["width"], world["y"] + y * world["height"]


def drag(page, start, end, button="left"):
    start, end = spot(page, *start), spot(page, *end)
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*end, steps=3)
    page.mouse.up(button=button)


def clear_drafts(page):
    expect(page.locator("#photo-name")).to_contain_text(".jpg")
    press(page, ". x " * page.locator("#boxes .box").count())


def finished_labels(page):
    press(page, "Enter")
    expect(page.locator("#state")).to_contain_text("1 of 12 done")
    return Reader().load(["out"]).labels


def truth_of(page, scenes):
    name = page.locator("#photo-name").text_content().replace(" é", "_")
    return Reader().load([scenes / name]).labels


def test_from_an_empty_folder_to_a_trained_model(serve, visit, bindweed, photos, scenes):
    pytest.importorskip("torch")
    page = visit(serve(photos, "--out", "my field", "--steps", 30, with_torch=True))
    page.get_by_label("Class 1").fill("beet")
    page.get_by_label("Class 2").fill("<i>vine</i>")
    press(page, "Enter")
    expect(page.locator(".tile").first).to_be_visible()
    press(page, "p")
    for number in range(1, 7):
        expect(page.locator("#photo-number")).to_have_value(str(number))
        clear_drafts(page)
        truth = truth_of(page, scenes)
        for box, class_id in zip(truth.xyxy.clip(0.001, 0.999), truth.classes, strict=True):
            press(page, f"Escape {class_id + 1}")
            drag(page, box[:2], box[2:])
        press(page, "Enter")
    expect(page.locator("#state")).to_contain_text("6 of 12 done")
    press(page, "m")
    expect(page.locator("#holdings")).to_contain_text("plants in 4 photos", timeout=PATIENCE_MS)
    expect(page.locator("#score-note")).to_contain_text("in 2 finished photos")
    expect(page.locator("#class-scores")).to_contain_text("<i>vine</i>")
    expect(page.locator("#unseen .box").first).to_be_visible()
    assert float(page.locator("#score").text_content().split()[0]) > 0.3
    labelled = Reader().load(["my field"])
    assert (len(labelled.photos), labelled.unlabelled) == (6, [])
    assert load("my field/model").names == labelled.names == ("beet", "<i>vine</i>")
    count, train = (shlex.split(page.locator(f"#{name}-command").text_content())[1:] for name in ("count", "train"))
    assert len(bindweed.json(*count)["photos"]) == 12
    assert Path(bindweed.json(*train, "--steps", 1)["model"]).is_file()


def test_a_photo_that_arrives_late_does_not_undo_a_move_to_another_screen(serve, visit, photos):
    page, held = visit(serve(photos, "--out", "out", "--classes", "beet,vine"), "#photo/0"), []
    page.add_init_script("addEventListener('hashchange', event => window.isLate && event.stopImmediatePropagation())")
    page.reload()
    expect(page.locator("#photo-name")).to_contain_text(".jpg")
    page.route("**/photos/1", lambda route: held.append(route))
    press(page, "]")
    while not held:
        page.wait_for_timeout(10)
    # The browser tells of a new address a moment late. Here that moment lasts until the photo has arrived.
    page.evaluate("window.isLate = true")
    press(page, "m")
    with page.expect_request_finished(lambda request: request.url.endswith("/photos/1")):
        held[0].continue_()
    page.wait_for_timeout(200)
    page.evaluate("window.isLate = false; dispatchEvent(new Event('hashchange'))")
    expect(page.locator("#holdings")).to_contain_text("0 labelled photos")


def test_naming_by_keys_with_a_second_tab_a_reload_and_no_torch(serve, visit, photos):
    server = serve(photos, "--out", "out", "--classes", "beet,<img src=x>")
    page, counts = visit(server), "#classes button .dim"
    expect(page.locator(".tile").first).to_be_visible()
    while page.locator(".tile").count() < 12:  # the first page shows what is ready
        page.reload()
        expect(page.locator(".tile").first).to_be_visible()
    other = visit(server)
    press(page, "2 x ArrowRight 1")
    expect(page.locator(".tile.answered")).to_have_text(
        ["✓ <img src=x>Photo ↗", "✓ not a plantPhoto ↗", "✓ beetPhoto ↗"]
    )
    press(page, "z")
    expect(page.locator(".tile.answered")).to_have_count(2)
    expect(other.locator(counts)).to_have_text(["", "1", ""])
    press(page, "y")
    expect(page.locator(".tile.answered")).to_have_count(3)
    page.reload()
    expect(page.locator(counts)).to_have_text(["1", "1", ""])
    expect(page.locator(".tile.current")).to_be_visible()
    assert page.locator("#grid").evaluate("grid => grid.scrollHeight <= grid.clientHeight")
    press(page, "o")
    expect(page.locator("#boxes .chosen, #crosshair:visible")).to_be_in_viewport()
    page.go_back()
    while not page.get_by_text("Every draft has an answer").is_visible():
        press(page, "Enter")
        page.wait_for_timeout(100)
    expect(page.locator("#problem")).to_contain_text("needs torch", timeout=PATIENCE_MS)
    assert not list(Path("out").glob("drawn*"))
    press(page, "p")
    expect(page.locator("#accept")).to_contain_text("Finish photo")
    assert page.locator("#boxes .box").count() == len(finished_labels(page)) > 0
    server.kill()
    expect(page.locator("#problem")).to_contain_text("bindweed has stopped")
    # A screen that cannot load now must leave no uncaught error either.
    page.evaluate(
        "new Promise(done => { addEventListener('unhandledrejection', () => done()); location.hash = 'model' })"
    )


def test_the_mouse_clicks_draws_moves_and_resizes_at_any_zoom(serve, visit, photos, scenes):
    page = visit(serve(photos, "--out", "out", "--classes", "beet,vine"), "#photo")
    clear_drafts(page)
    plant = truth_of(page, scenes)[:1]
    page.mouse.click(*spot(page, *plant.cxcywh[0, :2]))
    expect(page.locator("#boxes .chosen")).to_be_visible()
    press(page, "Escape 2")
    page.mouse.move(*spot(page, 0.5, 0.5))
    page.mouse.wheel(0, -120)
    expect(page.locator("#world")).not_to_be_in_viewport(ratio=1)
    drag(page, (0.5, 0.5), (0.53, 0.55), button="right")
    drag(page, (0.5, 0.5), (0.3, 0.3))  # drawn backwards
    drag(page, (0.4, 0.4), (0.5, 0.45))
    drag(page, (0.6, 0.55), (0.7, 0.65))
    labels = finished_labels(page)
    assert labels.classes.tolist() == [0, 1]
    assert iou(labels.xyxy[0], plant.xyxy[0]) > 0.5
    np.testing.assert_allclose(labels.xyxy[1], (0.4, 0.35, 0.7, 0.65), atol=0.005)
    press(page, "z")
    expect(page.locator("#photo-number")).to_have_value("1")
    assert not list(Path("out").glob("drawn*"))


def test_a_draft_that_is_moved_far_does_not_come_back(serve, visit, photos):
    page = visit(serve(photos, "--out", "out", "--classes", "beet,vine"), "#photo")
    expect(page.locator("#boxes .draft").first).to_be_visible()
    drafts = page.locator("#boxes .draft").count()
    press(page, ".")
    box = page.locator("#boxes .chosen").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(*spot(page, 0.9, 0.5), steps=2)
    page.mouse.up()
    expect(page.locator("#undo")).to_be_enabled()
    page.reload()
    expect(page.locator("#boxes .box:not(.draft)")).to_have_count(1)
    lefts = [one.bounding_box()["x"] for one in page.locator("#boxes .draft").all()]
    assert len(lefts) < drafts and box["x"] not in lefts


def test_the_keyboard_alone_adds_and_shapes_a_box(serve, visit, photos):
    page = visit(serve(photos, "--out", "out", "--classes", "beet,vine"), "#photo")
    clear_drafts(page)
    press(page, "ArrowLeft b")
    expect(page.locator("#boxes .chosen")).to_be_visible()
    before, world = page.locator("#boxes .chosen").bounding_box(), page.locator("#world").bounding_box()
    press(page, "2 ArrowRight ArrowRight Shift+ArrowUp")
    labels = finished_labels(page)
    left, top, _, bottom = labels.pixels(world["width"], world["height"])[0]
    assert labels.classes.tolist() == [1]
    assert (left + world["x"], bottom - top) == pytest.approx((before["x"] + 8, before["height"] - 4), abs=0.1)


def test_a_tablet_checks_a_labelled_set_by_touch(serve, visit, scenes):
    shutil.copytree(scenes, "set")
    write("set/drawn_0.txt")
    page = visit(serve("set", "--out", "out"), viewport={"width": 820, "height": 1100}, has_touch=True, is_mobile=True)
    expect(page.locator("#check-tab")).to_have_attribute("aria-current", "page")
    page.locator(".tile").first.tap()
    page.locator("#classes button").nth(1).tap()
    expect(page.locator(".tile.answered")).to_have_count(1)
    page.locator(".tile").first.tap()
    page.locator(".tile.current a").tap()
    expect(page.locator("#photo-stage")).to_have_text("Came labelled")
    page.locator("#zoom-fit").tap()
    boxes, width = page.locator("#boxes .box").count(), page.locator("#world").bounding_box()["width"]
    touch = page.context.new_cdp_session(page)
    for kind, apart in (("touchStart", 50), ("touchMove", 100), ("touchEnd", 0)):
        fingers = [{"x": 400 + side * apart, "y": 550} for side in (-1, 1) if apart]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    assert page.locator("#world").bounding_box()["width"] == pytest.approx(2 * width, rel=0.02)
    assert page.locator("#boxes .box").count() == boxes
    assert page.evaluate("document.documentElement.scrollWidth") <= 820
