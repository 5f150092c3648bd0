"""How soon `bindweed label` opens 5,000 drawn photos of 24 megapixels, and how soon actions show while it trains.

python benchmarks/label_page.py OUT [--photos 5000] [--pages 8]

Needs Linux, Playwright and `chromium`. The photos are links to twelve files. Times end when the next frame is drawn.
"""

import argparse
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from draw_scenes import draw_scene

PAGE_SHOWN = "[...document.querySelectorAll('.tile img')].every(one => one.complete)"
NEW_PAGE = f"document.querySelector('.tile') && !document.querySelector('.tile.answered') && {PAGE_SHOWN}"
NEW_PHOTO = "document.querySelector('#photo-number').value != before && !document.querySelector('.loading')"
TIMED = """async key => {
  const before = document.querySelector('#photo-number').value, start = performance.now();
  document.body.dispatchEvent(new KeyboardEvent('keydown', {key, code: `Digit${key}`, bubbles: true}));
  do await new Promise(requestAnimationFrame); while (!(%s));
  await new Promise(setTimeout);
  return performance.now() - start;
}"""


def make_photos(folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    for number in range(count):
        if number < 12:
            pixels = cv2.resize(draw_scene(np.random.default_rng(number))[0], (6000, 4000))
            grain = np.random.default_rng(0).integers(0, 8, (400, 600, 3), np.uint8)  # for a camera's file size
            cv2.imwrite(str(folder / f"{number}.jpg"), cv2.add(pixels, np.tile(grain, (10, 10, 1))))
        else:
            (folder / f"{number}.jpg").symlink_to(f"{number % 12}.jpg")


def measure(page, pages: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {"A key": [], "The next page": [], "The next photo": []}
    while not page.locator("#training").is_visible():
        page.keyboard.press("Enter")
        page.wait_for_timeout(700)
    for _ in range(pages):
        page.locator(".tile").first.wait_for()
        for _ in range(5):  # a quick user's pace
            times["A key"].append(page.evaluate(TIMED % "document.querySelector('.tile.answered')", "1"))
            page.wait_for_timeout(600)
        times["The next page"].append(page.evaluate(TIMED % NEW_PAGE, "Enter"))
    page.keyboard.press("p")
    for _ in range(pages):
        page.wait_for_timeout(1500)
        times["The next photo"].append(page.evaluate(TIMED % NEW_PHOTO, "Enter"))
    assert page.locator("#training").is_visible(), "training ended too soon"
    return times


def main(out: Path, photos: int, pages: int) -> None:
    make_photos(out / "photos", photos)
    options = "--out", out / "set", "--classes", "beet,vine", "--steps", 100_000, "--no-browser"
    command = [sys.executable, "-m", "bindweed_cli", "label", out / "photos", *map(str, options)]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page, started = browser.new_page(viewport={"width": 1440, "height": 860}), time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().strip()
                print(f"The address after {time.monotonic() - started:.1f} s")
                page.goto(address)
                page.locator(".tile").first.wait_for(timeout=0)
                page.evaluate(TIMED % PAGE_SHOWN, "Shift")
                print(f"The first close-ups after {time.monotonic() - started:.1f} s")
                for action, times in measure(page, pages).items():
                    print(f"{action}: median {np.median(times):.0f} ms, slowest of {len(times)} {max(times):.0f} ms")
                peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
                print(f"Peak memory, training aside: {int(peak) / 1024:.0f} MB")
            finally:
                server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--photos", type=int, default=5000)
    parser.add_argument("--pages", type=int, default=8)
    main(**vars(parser.parse_args()))
