"""How soon `bindweed label` asks about drawn photos of 24 megapixels, and how soon an answer shows.

python benchmarks/label_page.py OUT [PHOTOS=5000] [ANSWERS=20] [WIDTH=6000]
Needs Linux, Playwright and `chromium`. The first 120 photos in the page's order differ, so no features are reused.
"""

import os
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

from bindweed_cli.datasets.loading import Reader
from bindweed_cli.labelling.photos import find_photos

# Painting a canvas sets its width.
TIMED_ANSWER = """async key => {
  const start = performance.now(), changed = (selector, options) => new Promise(done =>
    new MutationObserver(() => done(performance.now() - start)).observe(document.querySelector(selector), options));
  const times = Promise.all([changed('#tint', {attributes: true}), changed('#crop', {childList: true})]);
  document.body.dispatchEvent(new KeyboardEvent('keydown', {key, code: `Digit${key}`, bubbles: true}));
  return times;
}"""


def make_photos(folder: Path, count: int, width: int) -> None:
    folder.mkdir(parents=True)
    for number in range(min(count, 12)):
        pixels = cv2.resize(draw_scene(np.random.default_rng(number))[0], (width, width * 2 // 3))
        grain = np.random.default_rng(0).integers(0, 8, pixels.shape, np.uint8)  # for a camera's file size
        cv2.imwrite(str(folder / f"{number}.jpg"), cv2.add(pixels, grain))
    for number in range(12, count):
        (folder / f"{number}.jpg").symlink_to(f"{number % 12}.jpg")
    for number, photo in enumerate(find_photos(folder, folder.parent / "field", Reader())[0][:120]):
        if (link := Path(photo.path)).is_symlink():
            data = link.read_bytes()
            link.unlink(), link.write_bytes(data[:14] + bytes([1, number]) + data[16:])  # JFIF's density


def main(out: Path, photos: int = 5000, answers: int = 20, width: int = 6000) -> None:
    make_photos(out / "photos", photos, width)
    call = [sys.executable, "-m", "bindweed_cli", "label", out / "photos", "--out", out / "field", "--crop", "beet"]
    cold = {"HF_HOME": str(Path.home() / ".cache/huggingface"), **os.environ, "XDG_CACHE_HOME": str(out / "cache")}
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        started, times = time.monotonic(), []
        with subprocess.Popen([*call, "--no-browser"], stdout=subprocess.PIPE, text=True, env=cold) as server:
            try:
                page.goto(server.stdout.readline().strip())
                page.locator("#crop img").wait_for(timeout=600_000)
                print(f"The first question: {time.monotonic() - started:.1f} s")
                for number in range(answers):
                    page.wait_for_timeout(1000), page.locator("#close-up.seen").wait_for()
                    times.append(page.evaluate(TIMED_ANSWER, "12"[number % 2]))
                for name, own in zip(("The tint", "The next question"), np.transpose(times), strict=True):
                    print(f"{name}: median {np.median(own):.0f} ms, slowest {own.max():.0f} ms")
            finally:
                server.terminate()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
