import os
import resource
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from passes import GROUND, write_video
from samples import write

from bindweed_cli import BindweedError
from bindweed_cli.imaging.video import Video, VideoFile, camera_frames, is_camera

PICTURES = ("-f", "lavfi", "-i", "testsrc=duration=4:size=96x64:rate=10")
PIPELINE = "rtspsrc user-pw=secret ! decodebin ! videoconvert ! appsink"


def ffmpeg(*arguments):
    if not shutil.which("ffmpeg"):
        assert not os.environ.get("CI"), "CI must have ffmpeg"
        pytest.skip("needs ffmpeg")
    subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments], check=True)
    return arguments[-1]


def pixels_of(path):
    return [frame.pixels for frame in Video(str(path)).frames()]


def test_a_trimmed_video_is_whole():
    whole = ffmpeg(*PICTURES, "-c:v", "mpeg4", "-g", "100", "whole.mp4")
    assert len(pixels_of(ffmpeg("-ss", "3", "-i", whole, "-c", "copy", "trimmed.mp4"))) == 10


@pytest.mark.parametrize("name", ["long.mkv", "long.mp4", "long.avi", "long.mts"])
def test_audio_may_outlast_the_pictures(name):
    ffmpeg(*PICTURES, "-f", "lavfi", "-i", "sine=duration=9", "-c:v", "mpeg4", "-c:a", "mp2", name)
    assert len(pixels_of(name)) == 40


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.avi"])
@pytest.mark.parametrize("kept", [0.6, 0.93])
def test_a_cut_video_is_named(name, kept):
    data = Path(ffmpeg(*PICTURES, "-c:v", "mpeg4", "-movflags", "faststart", name)).read_bytes()
    with pytest.raises(BindweedError, match="cut short"):
        pixels_of(write(name, data[: int(kept * len(data))]))


def test_a_file_that_is_no_video_leaves_no_results(bindweed):
    assert "not a video" in bindweed.error("detect", write("text.mp4", "text"))
    assert not Path("predictions").exists()


def test_a_phones_rotation_is_applied():
    data = Path(ffmpeg(*PICTURES, "-c:v", "mpeg4", "flat.mp4")).read_bytes()
    level, turned = (
        (np.array([*corner[:2], 0, *corner[2:], 0, 0, 0, 2**14]) << 16).astype(">i4").tobytes()
        for corner in ((1, 0, 0, 1), (0, 1, -1, 0))
    )
    before, _, after = data.rpartition(level)  # the track's matrix
    upright = pixels_of(write("turned.mp4", before + turned + after))[0]
    np.testing.assert_array_equal(upright, np.rot90(pixels_of("flat.mp4")[0], -1))


@pytest.mark.parametrize("name", [os.fsdecode(b"s\xfcd.mp4"), "at 12:30.mkv", "wow! a ! b.avi"])
def test_odd_names_are_written_and_read(name):
    with VideoFile(Path(name), 10) as video:
        video.write(GROUND[:300])
        video.write(GROUND[:200])  # a stream may change its size
    assert [one.shape for one in pixels_of(name)] == [(300, 400, 3)] * 2


@pytest.mark.parametrize("room", [3000, 20_000])
def test_a_full_disk_is_an_error_and_leaves_no_broken_video(bindweed, room):
    write_video("pass.avi", [GROUND[top : top + 300] for top in range(2700, 2400, -20)])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        message = bindweed("detect", "pass.avi", status=1).stderr
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write the video pass.mp4" in message
    assert not list(Path("predictions").rglob("*.mp4"))


def test_a_gstreamer_pipeline_is_a_camera_whose_password_stays_hidden(monkeypatch):
    assert is_camera(PIPELINE)
    assert is_camera("libcamerasrc!videoconvert!appsink")
    assert not is_camera("weeds ! more weeds.mp4")
    opened = []
    monkeypatch.setattr(cv2, "VideoCapture", lambda *call: opened.append(call) or cv2.VideoWriter())
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: False)
    with pytest.raises(BindweedError, match="no GStreamer"):
        Video(PIPELINE)
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
    with pytest.raises(BindweedError, match=r"Cannot open camera rtspsrc\. "):
        Video(PIPELINE)
    assert opened == [(PIPELINE, cv2.CAP_GSTREAMER)]


def times_of(monkeypatch, name, codec, stamps, arrivals):
    left, clock = iter(stamps * 1000), iter(100 + arrivals)
    camera = SimpleNamespace(read=lambda: (True, None), release=lambda: None)
    camera.get = lambda key: cv2.VideoWriter.fourcc(*codec) if key == cv2.CAP_PROP_FOURCC else next(left)
    monkeypatch.setattr("bindweed_cli.imaging.video.time", SimpleNamespace(perf_counter=lambda: next(clock)))
    frames = camera_frames(camera, name)
    return [next(frames).time_s for _ in stamps]


@pytest.mark.parametrize("held_up_s", [0, 0.3])
def test_a_frame_is_timed_by_its_stamp_however_late_it_comes(monkeypatch, held_up_s):
    stamps = np.arange(50) / 30
    arrivals = stamps + np.append(0, np.random.default_rng(0).uniform(0, 0.01, 49)) + held_up_s * (stamps > 1)
    np.testing.assert_allclose(
        times_of(monkeypatch, "rtsp://127.0.0.1/a", "h264", stamps, arrivals), stamps, atol=0.002
    )


def test_a_stream_of_jpegs_has_no_stamps_of_its_own(monkeypatch):
    arrivals = np.arange(50) / 10
    times = times_of(monkeypatch, "http://127.0.0.1/a", "MJPG", np.arange(50) / 25, arrivals)
    np.testing.assert_allclose(times, arrivals)
