import itertools
import re
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from samples import blob_model, write

FRAMES = 6


def frame(number):
    """The model halves it, and finds a weed 16 px further to the right in each."""
    pixels = np.zeros((256, 512, 3), np.uint8)
    pixels[64:80, 16 * number + 32 : 16 * number + 48, 1] = 255
    return pixels


@pytest.fixture
def demo(monkeypatch):
    monkeypatch.setenv("DISPLAY", "")
    monkeypatch.setenv("WAYLAND_DISPLAY", "")
    video = cv2.VideoWriter("pass.avi", cv2.VideoWriter.fourcc(*"MJPG"), 20, (512, 256))
    for number in range(FRAMES):
        video.write(frame(number))
    video.release()
    return "detector", "demo", write("obj.data", "names=blobs.names\n"), blob_model(), "blobs.weights"


@pytest.fixture
def camera(monkeypatch):
    """Stand an endless camera in for number 2."""
    real = cv2.VideoCapture

    class Camera:
        def __init__(self):
            self._numbers = itertools.count()

        def read(self):
            time.sleep(0.01)
            return True, frame(next(self._numbers) % FRAMES)

        isOpened = set = release = staticmethod(lambda *_: True)
        get = staticmethod(lambda _: 0)

    monkeypatch.setattr(cv2, "VideoCapture", lambda source, *rest: Camera() if source == 2 else real(source, *rest))


def frames_in(path):
    return cv2.VideoCapture(path).get(cv2.CAP_PROP_FRAME_COUNT)


def test_it_lists_each_frames_objects_and_keeps_the_pictures(bindweed, demo):
    call = (*demo, "pass.avi", "-ext_output", "-out_filename", "found.avi", "-prefix", "frames/p")
    printed = bindweed(*call).stdout
    expected = "".join(
        f"Objects:\n\nweed: 100%\t(left_x: {24 + 16 * number:4d}   top_y:   56   width:   32   height:   32)\n"
        "\nFPS:# \t AVG_FPS:#\n"
        for number in range(FRAMES)
    )
    assert re.sub(r"(?<=FPS:)[\d.]+", "#", printed) == expected
    assert frames_in("found.avi") == FRAMES
    assert sorted(Path("frames").glob("*.jpg")) == [
        Path(f"frames/p_0000000{number + 1}.jpg") for number in range(FRAMES)
    ]
    assert cv2.imread("frames/p_00000001.jpg")[56, 30:50, 2].min() > 100  # the box's top edge
    bindweed(*call, "-time_limit_sec", 1e-9)
    assert frames_in("found.avi") == len(list(Path("frames").glob("*.jpg"))) == 1


def test_it_never_writes_over_its_input_or_a_users_frames(bindweed, demo):
    video, mine = Path("pass.avi").read_bytes(), write("p_00000002.jpg", "mine")
    assert "Move it" in bindweed.error(*demo, "pass.avi", "-out_filename", "pass.avi", "-dont_show")
    assert "Move it" in bindweed.error(*demo, "pass.avi", "-prefix", "p")
    assert (Path("pass.avi").read_bytes(), mine.read_text()) == (video, "mine")


def test_with_no_window_to_be_had_it_says_so_and_carries_on(bindweed, demo, monkeypatch):
    def headless(*_):
        raise cv2.error

    monkeypatch.setattr(cv2, "namedWindow", headless)
    monkeypatch.setattr(sys, "platform", "linux")
    for screen, cause in (("", "no screen"), (":0", "headless")):
        monkeypatch.setenv("DISPLAY", screen)
        result = bindweed(*demo, "pass.avi")
        assert cause in result.stderr
        assert result.stdout.count("weed: 100%\n") == FRAMES
    assert not bindweed(*demo, "pass.avi", "-dont_show").stderr


def test_benchmark_only_times(bindweed, demo):
    result = bindweed(*demo, "pass.avi", "-benchmark")
    assert (result.stdout.count("AVG_FPS"), result.stdout.count("weed"), result.stderr) == (FRAMES, 0, "")


@pytest.mark.parametrize("ending", [27, KeyboardInterrupt])
def test_a_camera_runs_until_esc_or_ctrl_c_and_its_video_is_kept(bindweed, demo, camera, monkeypatch, ending):
    shown = []

    def key(_):
        if len(shown) == 3 and ending is KeyboardInterrupt:
            raise ending
        return ending if len(shown) == 3 else -1

    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(cv2, "namedWindow", lambda *_: None)
    monkeypatch.setattr(cv2, "imshow", lambda _, picture: shown.append(picture))
    monkeypatch.setattr(cv2, "waitKey", key)
    assert bindweed(*demo, "-c", 2, "-out_filename", "found.mp4").stdout.count("weed") == 3
    assert frames_in("found.mp4") == 3
