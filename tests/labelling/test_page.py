"""The page, in real browsers. Only a deliberate act on something in view may change a label."""

import csv
import os
import shlex
import shutil
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from samples import write

from bindweed_cli import load
from bindweed_cli.core.boxes import iou
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.labelling.labels import BoxLabel
from bindweed_cli.labelling.project import Project
from bindweed_cli.labelling.session import Change, Session

playwright = pytest.importorskip("playwright.sync_api")
pytestmark, expect = pytest.mark.slow, playwright.expect
PATIENCE_MS = 240_000  # a busy machine is no failure
expect.set_options(timeout=PATIENCE_MS // 8)
TINT = "document.querySelector('#tint').toDataURL()"
only_chromium = pytest.mark.parametrize("browser", ["chromium"], indirect=True)


@pytest.fixture(scope="module")
def driver():
    with playwright.sync_playwright() as started:
        yield started


@pytest.fixture(scope="module", params=["chromium", "firefox-esr"])
def browser(driver, request):
    path = shutil.which(request.param)
    if not path:
        assert not os.environ.get("CI"), f"CI must have {request.param}"
        pytest.skip(f"needs {request.param} on PATH")
    if request.param == "chromium":
        launched = driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
    else:
        launched = driver.firefox.launch(executable_path=path, channel="moz-firefox")
    yield launched
    launched.close()


@pytest.fixture
def visit(browser):
    """Serve a folder, and open its page, which has the `project`. No script may fail, or fetch from elsewhere."""
    from werkzeug.serving import make_server

    from bindweed_cli.labelling.server import create_app

    faults = []

    def open_page(photos, screen="", names=("beet", "vine"), size=(1100, 700), **options):
        project = Project(Path(photos), Path("my field"))
        project.start_with(names, names[:1])
        session = stack.enter_context(Session(project, steps=2))
        server = make_server("127.0.0.1", 0, create_app(session), threaded=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        stack.callback(server.shutdown)
        context = stack.enter_context(browser.new_context(viewport={"width": size[0], "height": size[1]}, **options))
        page, address = context.new_page(), f"http://127.0.0.1:{server.port}/"
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        page.goto(address + screen)
        page.project, page.session = project, session
        return page

    with ExitStack() as stack:
        yield open_page
    assert faults == []


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def seen(page, part="#stage"):
    expect(page.locator(f"body:not(.uncovered, :has(dialog[open])) {part}.seen")).to_be_visible()


def spot(page, x, y):
    """Return where a point of the photo is on the screen."""
    world = page.locator("#world").bounding_box()
    return round(world["x"] + x * world["width"]), round(world["y"] + y * world["height"])


def drag(page, start, end, button="left"):
    start, end = spot(page, *start), spot(page, *end)
    page.mouse.move(*start, steps=2)
    page.mouse.down(button=button)
    page.mouse.move(*end, steps=3)
    page.mouse.up(button=button)


def click(page, x, y):
    page.wait_for_timeout(450)  # or it would be the second half of a double tap
    page.mouse.click(*spot(page, x, y))


def twice(page, action):
    """Act twice, 150 ms apart by the page's own clock, which a busy test cannot stretch."""
    page.evaluate(f"async () => {{ {action}; await new Promise(done => setTimeout(done, 150)); {action} }}")


def settled(page):
    """Return the project once the page has saved all that was done."""
    page.evaluate("import('./page/common.js').then(common => common.read('status'))")
    return page.project


def boxes(page, number=0):
    return settled(page).labels[number].numbered(page.project.classes)


def points():
    with open("my field/points.csv", encoding="utf-8") as file:
        return [(row["photo"], float(row["x"]), float(row["y"]), row["class"]) for row in csv.DictReader(file)]


def truth_of(scenes, name):
    return Reader().load([scenes / Path(name).name.replace(" é", "_")]).labels


def answer_truly(page, kind, scenes):
    seen(page, "#close-up")
    question = page.evaluate(f"fetch('questions/{kind}').then(response => response.json())")["question"]
    truth = truth_of(scenes, page.project.photos[question["photo"]].name)
    press(page, str(1 + truth.classes[np.hypot(*(truth.cxcywh[:, :2] - question["box"][:2]).T).argmin()]))


@only_chromium
@pytest.mark.slow
def test_from_a_folder_to_a_fast_model(visit, bindweed, photos, scenes):
    pytest.importorskip("torch")
    page = visit(photos, names=())
    page.get_by_label("Class 1", exact=True).fill("beet")
    press(page, "Enter")  # moves on to the second name
    page.keyboard.type("<i>vine</i>\n")
    # The page learns only a frame later that the dialog has closed, and then ignores keys for a moment.
    expect(page.locator("dialog[open]")).to_have_count(0)
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    for _ in range(8):
        answer_truly(page, "leaves", scenes)
    page.locator("#onward").click()
    for _ in range(3):
        answer_truly(page, "blind", scenes)
    expect(page.locator("#tally")).to_have_text("3 of 20 answers")
    expect(page.locator("#shares")).to_contain_text("% to ")
    expect(page.locator("#tint")).to_be_hidden()
    assert len(points()) == 8
    page.get_by_role("link", name="Model").click()
    page.locator("#train").click()
    expect(page.locator("#model-state")).to_contain_text("has learned from your 8 answers", timeout=PATIENCE_MS)
    expect(page.locator("#score-note")).to_contain_text("Not measured")
    record = load("my field/model").record
    assert (record.names, record.crops) == (("beet", "<i>vine</i>"), (0,))
    assert len(bindweed.json(*shlex.split(page.locator("#count-command").text_content())[1:])["photos"]) == 12


@pytest.mark.slow
def test_an_answer_goes_to_the_leaf_in_view_and_changes_the_tint(visit, photos, scenes):
    page = visit(photos)
    seen(page, "#close-up")
    twice(page, "document.querySelector('#classes button').click()")
    seen(page, "#close-up")
    page.wait_for_function("document.querySelector('#tint').width")
    assert [name for *_, name in points()] == ["beet"]
    name, tint = page.locator("#photo-name").text_content(), page.evaluate(TINT)
    truth = truth_of(scenes, name)
    leaf = truth.cxcywh[truth.classes == 0][0, :2]
    seen(page), click(page, *leaf)
    expect(page.locator("#prompt")).to_contain_text("What did you click?")
    button = page.locator("#classes button").nth(1).bounding_box()
    page.mouse.move(button["x"] + 20, button["y"] + 20, steps=8)  # across other leaves, and the close-up
    seen(page, "#close-up"), page.mouse.down(), page.mouse.up()
    expect(page.locator("#tally")).to_have_text("2 of 40 answers")
    while page.evaluate(TINT) == tint:
        page.wait_for_timeout(100)
    (corrected,) = (row for row in points() if row[3] == "vine")
    assert corrected[0].endswith(name) and corrected[1:3] == pytest.approx(leaf, abs=0.03)
    press(page, "]")
    expect(page.locator("#photo-name")).not_to_have_text(name)
    press(page, "z")
    expect(page.locator("#photo-name")).to_have_text(name)
    expect(page.locator("#toast")).to_have_text("Undid the answer “vine”.")
    seen(page, "#close-up")
    page.evaluate("document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'ч', code: 'KeyX', bubbles: true}))")
    assert settled(page) and (*corrected[:3], "soil") in points()


@pytest.mark.slow
def test_without_the_teacher_boxes_are_drawn_and_only_deliberately(visit, photos, scenes, no_teacher):
    page = visit(photos)
    expect(page.locator("#no-question")).to_contain_text("You can still draw boxes")
    page.locator("#no-question a").click()
    expect(page.locator("#photo-number")).to_have_value("1")
    seen(page)
    truth = truth_of(scenes, page.locator("#photo-name").text_content())
    plant = truth[truth.classes == 0][0]
    click(page, 0.005, 0.005), drag(page, (0.3, -0.03), (0.6, -0.01))  # on soil, and outside the photo
    press(page, "h"), click(page, *plant.cxcywh[0, :2])  # with the boxes hidden
    assert len(boxes(page)) == 0
    click(page, *plant.cxcywh[0, :2])
    expect(page.locator("#marks .box")).to_have_count(1)
    assert iou(boxes(page).xyxy[0], plant.xyxy[0]) > 0.5
    press(page, ". x")
    drag(page, (0.9, 0.9), (0.1, 0.1))
    press(page, "2")
    page.mouse.move(*spot(page, 0.5, 0.5))
    page.mouse.wheel(0, -120)
    expect(page.locator("#world")).not_to_be_in_viewport(ratio=1)
    drag(page, (0.5, 0.5), (0.53, 0.55), button="right")
    drag(page, (0.3, 0.3), (0.5, 0.5))  # inside the first
    click(page, 0.4, 0.4), drag(page, (0.4, 0.4), (0.5, 0.45)), drag(page, (0.61, 0.56), (0.71, 0.66))
    assert boxes(page).classes.tolist() == [0, 1]
    np.testing.assert_allclose(boxes(page).xyxy, [(0.1, 0.1, 0.9, 0.9), (0.4, 0.35, 0.7, 0.65)], atol=0.006)
    page.set_viewport_size({"width": 900, "height": 600})
    twice(page, "document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'Enter', bubbles: true}))")
    expect(page.locator("#photo-number")).to_have_value("2")
    assert [number for number, one in enumerate(settled(page).labels) if one.is_finished] == [0]
    press(page, "z")
    expect(page.locator("#photo-number")).to_have_value("1")
    assert not list(Path("my field").glob("*/*.txt"))


@only_chromium
@pytest.mark.slow
def test_the_keyboard_alone_adds_and_shapes_a_box_and_another_tabs_work_shows(visit, photos, no_teacher):
    page = visit(photos, "#boxes")
    seen(page), press(page, "ArrowLeft b")
    expect(page.locator("#marks .box")).to_have_count(1)
    before, world = boxes(page).xyxy[0], page.locator("#world").bounding_box()
    press(page, ". ArrowRight ArrowRight Shift+ArrowUp 2")
    assert boxes(page).classes.tolist() == [1]
    np.testing.assert_allclose(
        (boxes(page).xyxy[0] - before) * ([world["width"], world["height"]] * 2), (8, 0, 8, -4), atol=0.1
    )
    page.session.change(Change(0, box=BoxLabel("other", (0.1, 0.1, 0.2, 0.2), 0)))
    expect(page.locator("#marks .box")).to_have_count(2)
    page.route("**/*", lambda route: route.abort())
    expect(page.locator("#problem")).to_contain_text("bindweed has stopped")


@only_chromium
@pytest.mark.slow
def test_a_tablet_checks_a_labelled_set_by_touch(visit, scenes):
    shutil.copytree(scenes, "set")
    write("set/drawn_0.txt"), write("set/obj.names", "beet\nvine\n")
    page = visit("set", names=(), size=(768, 1024), has_touch=True, is_mobile=True)
    page.get_by_role("button", name="Start").tap()
    expect(page.locator("#naming")).to_be_visible()  # nobody has said which is the crop
    page.get_by_label("Crop").first.tap(), page.get_by_label("Weed").last.tap()
    page.get_by_role("button", name="Start").tap()
    expect(page.locator("#photo-name")).to_have_text("drawn_0.jpg")
    number = [one.name for one in page.project.photos].index("drawn_0.jpg")
    seen(page, "#close-up"), page.locator("#classes button").nth(1).tap()
    assert (boxes(page, number).classes.tolist(), page.project.classes.crops) == ([1], ("beet",))
    page.evaluate(f"location.hash = 'boxes/{number}'")
    expect(page.locator("#photo-stage")).to_be_visible()
    world, touch = page.locator("#world").bounding_box(), page.context.new_cdp_session(page)

    def swipe(*moments):
        for kind, fingers in zip(("touchStart", "touchMove", "touchEnd"), (*moments, []), strict=True):
            touch.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y} for x, y in fingers]}
            )

    x, y = spot(page, 0.01, 0.01)
    seen(page), swipe([(x, y)], [(x + 26, y + 13)])
    small = boxes(page, number).xyxy[1]
    page.touchscreen.tap(x + 13, y + 6)
    expect(page.locator(".selected")).to_be_visible()
    swipe([(x + 13, y + 6)], [(x + 63, y + 6)])
    np.testing.assert_allclose((boxes(page, number).xyxy[1] - small) * world["width"], (50, 0, 50, 0), atol=1)
    swipe([(350, 700), (450, 700)], [(300, 700), (500, 700)])
    expect(page.locator("#world")).not_to_be_in_viewport(ratio=1)
    assert len(boxes(page, number)) == 2


@pytest.mark.slow
def test_eight_classes_fit_small_windows_and_one_can_go(visit, photos, no_teacher):
    page = visit(photos, names=tuple(f"weed number {number}" for number in range(8)))
    for screen in ("leaves", "boxes"):
        page.locator(f"nav a[href='#{screen}']").click()
        for width, height in ((768, 1024), (768, 600), (400, 800)):
            page.set_viewport_size({"width": width, "height": height})
            for selector in ("#undo", "#zoom-in", "#edit-classes", "#classes button >> nth=0"):
                expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
    colours = page.locator("#classes .key").evaluate_all(
        "keys => keys.map(key => getComputedStyle(key).backgroundColor)"
    )
    assert len(set(colours)) == 9
    page.locator("#edit-classes").click()
    page.get_by_label("Remove class 2").click()
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#classes button")).to_have_count(8)
    assert "weed number 1" not in Path("my field/classes.txt").read_text()
