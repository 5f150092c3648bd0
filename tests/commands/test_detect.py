import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
from draw_scenes import draw_scene, soil
from samples import ROOT, assert_same_rows, blob_model, json_table, write

from bindweed_cli.commands.doctor import working_devices
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.model.record import Record
from bindweed_cli.model.runner import Runner

SCENE = ROOT / "examples/drawn/drawn_0.jpg"


def photo(path):
    pixels, _ = draw_scene(np.random.default_rng(list(str(path).encode())), 192, 128)
    cv2.imwrite(str(write(path)), pixels)
    return Path(path)


def listing(folder):
    files = (path for path in Path(folder).rglob("[!.]*.*") if path.name != "predictions.record")
    return sorted(path.relative_to(folder).as_posix() for path in files)


def test_the_table_the_json_the_labels_and_the_picture_agree(bindweed):
    rows = [line.split()[-6:] for line in bindweed("detect", SCENE).stdout.splitlines()[1:]]
    assert listing("predictions") == ["drawn_0.jpg", "drawn_0.txt", "predictions.names"]
    labels = np.loadtxt("predictions/drawn_0.txt")
    assert_same_rows(json_table(bindweed.json("detect", SCENE)[0]), labels[:, [0, 5, 1, 2, 3, 4]], 1e-6)
    assert {row[0] for row in rows} == {"sugar_beet", "weed"}
    left, top, right, bottom = map(int, rows[0][2:])
    assert (left + right) / 2 == pytest.approx(labels[0, 1] * 768, abs=1)
    picture, original = cv2.imread("predictions/drawn_0.jpg"), cv2.imread(str(SCENE))
    assert np.abs(picture[(top + bottom) // 2, left] - original[(top + bottom) // 2, left].astype(int)).max() > 50


def test_no_result_overwrites_another(bindweed):
    for path in ("in/a/1.jpg", "in/b/1.jpg", "in/2.jpg", "in/2.png", "other/3.jpg", "more/3.jpg"):
        photo(path)
    bindweed("detect", "in", "other/3.jpg", "more/3.jpg", "in/2.png", "--no-images")
    assert listing("predictions") == [
        "2.jpg.txt",
        "2.png.txt",
        "a/1.txt",
        "b/1.txt",
        "more/3.txt",
        "other/3.txt",
        "predictions.names",
    ]


def test_the_users_photos_and_labels_are_never_overwritten(bindweed):
    before = photo("in/a.jpg").read_bytes()
    write("in/a.txt")
    for options in ((), ("--no-images",)):
        assert "not this command's" in bindweed.error("detect", "in", "--out", "in", *options)
    assert (Path("in/a.jpg").read_bytes(), sorted(os.listdir("in"))) == (before, ["a.jpg", "a.txt"])


def test_a_second_run_does_not_read_the_first_runs_pictures(bindweed):
    photo("a.jpg")
    assert bindweed.json("detect", ".") == bindweed.json("detect", ".")


@pytest.mark.slow
def test_one_bad_photo_is_named_and_the_rest_are_done(bindweed):
    paths = [photo(f"in/{index:02d}.jpg") for index in range(12)]
    bindweed("detect", "in")
    write(paths[7], paths[7].read_bytes()[:900])
    assert "in/07.jpg is cut short" in bindweed("detect", "in", status=1).stderr
    assert [frame["filename"] for frame in bindweed.json("detect", "in", status=1)] == [
        str(path) for path in paths if path != paths[7]
    ]
    assert len(listing("predictions")) == 2 * 11 + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.jpg"], "gone.jpg: no such file"),
        (["notes.jpg"], "notes.jpg is not a photo"),
        ([SCENE, "--model", "gone"], "no bundled model"),
        ([SCENE, "--model", "bad.onnx"], "not an ONNX model"),
        ([SCENE, "--model", "notes.jpg"], "expected [net]"),
        ([SCENE, "--model", ROOT / "cfg/tiny.cfg"], "--weights"),
    ],
)
def test_bad_input_gives_one_line_and_no_output(bindweed, arguments, message):
    write("notes.jpg", "not a photo"), write("bad.onnx", "not a model")
    assert message in bindweed.error("detect", *arguments)
    assert not Path("predictions").exists()


def test_a_turned_photo_is_seen_upright(bindweed):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    upright = PIL.Image.open(SCENE)
    upright.save("upright.png"), upright.transpose(PIL.Image.Transpose.ROTATE_90).save("turned.png", exif=exif)
    first, second = bindweed.json("detect", "upright.png", "turned.png")
    assert first["objects"] == second["objects"] != []
    assert PIL.Image.open("predictions/turned.jpg").size == (768, 512)


def test_a_reduced_decoding_gives_the_same_plants_with_or_without_pictures(bindweed):
    cv2.imwrite("large.jpg", cv2.resize(cv2.imread(str(SCENE)), (6000, 4000)))
    (small,) = bindweed.json("detect", SCENE, "--thresh", 0.5, "--tile", 768)
    call = ("detect", "large.jpg", "--thresh", 0.5, "--tile", 6000)
    (large,) = bindweed.json(*call)
    assert_same_rows(json_table(large), json_table(small), 0.08, threshold=0.5)
    assert bindweed.json(*call, "--no-images")[0]["objects"] == large["objects"]


def test_resume_does_only_what_is_left_of_the_same_run(bindweed, scenes, monkeypatch):
    shutil.copytree(scenes, "in")
    whole = bindweed.json("detect", "in")
    Path("predictions/drawn_3.txt").unlink(), Path("predictions/drawn_5.jpg").unlink()
    calls, read = [], Picture.read
    monkeypatch.setattr(Picture, "read", lambda *given: calls.append(1) or read(*given))
    for ours, theirs in zip(bindweed.json("detect", "in", "--resume"), whole, strict=True):
        assert_same_rows(json_table(ours), json_table(theirs), 2e-6)
    assert len(calls) == 2
    bindweed("detect", "in", "--resume", "--thresh", 0.9)
    assert len(calls) == 2 + 12


@pytest.mark.parametrize("other", [("--thresh", 0.9), ("--tile", 64), ("--model", "blobs.cfg"), ("--names", "n.txt")])
def test_a_folder_never_holds_the_results_of_two_settings(bindweed, other):
    blob_model(), write("n.txt", "crop\nother\n"), photo("a.jpg"), photo("b.jpg"), write("predictions/mine.txt")
    bindweed("detect", "a.jpg"), bindweed("detect", "b.jpg")
    assert listing("predictions") == ["a.jpg", "a.txt", "b.jpg", "b.txt", "mine.txt", "predictions.names"]
    bindweed("detect", write("broken.jpg"), *other, status=1)
    assert len(listing("predictions")) == 6
    assert "replaces 6 files" in bindweed("detect", "b.jpg", "--no-images", *other).stderr
    assert listing("predictions") == ["b.txt", "mine.txt", "predictions.names"]


def test_a_replaced_photo_keeps_none_of_its_old_results(bindweed):
    cv2.imwrite("a.bmp", cv2.imread(str(SCENE)))
    assert bindweed.json("detect", "a.bmp")[0]["objects"]
    before = os.stat("a.bmp")
    cv2.imwrite("a.bmp", soil(np.random.default_rng(0), 768, 512).astype(np.uint8))
    os.utime("a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert bindweed.json("detect", "a.bmp", "--resume", "--no-images")[0]["objects"] == []
    assert listing("predictions") == ["a.txt", "predictions.names"]


def test_a_second_run_at_once_is_refused():
    running = OutputFolder("predictions", "detect")
    running.write("a.txt", "the first run's")
    second = subprocess.run([sys.executable, "-m", "bindweed_cli", "detect", SCENE], capture_output=True, text=True)
    assert (second.returncode, listing("predictions")) == (1, ["a.txt"])
    assert "Another run is writing to predictions" in second.stderr


def test_the_users_own_run_wins_over_a_bundled_model_of_its_name(bindweed):
    photo("beet/a.jpg")
    bindweed("detect", "beet", "--model", "beet")
    assert Path("predictions/predictions.names").read_text() == "sugar_beet\nweed\n"
    write("beet/.bindweed-train")
    assert "beet is not a model" in bindweed.error("detect", SCENE, "--model", "beet")
    bindweed("export", blob_model(), "-o", "beet/best.onnx")
    bindweed("detect", SCENE, "--model", "beet")
    assert Path("predictions/predictions.names").read_text() == "beet\nweed\n"
    bindweed("detect", SCENE)
    assert Path("predictions/predictions.names").read_text() == "sugar_beet\nweed\n"


@pytest.mark.parametrize(
    ("files", "weed"),
    [
        ({"net.names": "a\nb\n"}, "b"),
        ({"cfg/coco.data": "names = data/coco.names", "data/coco.names": "c\nd\n"}, "d"),
        ({"cfg/coco.data": "names = data/coco.names", "data/coco.names": "of\nanother\nmodel\n"}, "class_1"),
        ({"obj.names": "e\nf\n", "obj.data": "names = obj.names", "three.names": "x\ny\nz\n"}, "f"),
        ({"obj.names": "e\nf\n", "classes.txt": "g\nh\n"}, "class_1"),
        ({"other.names": "e\nf\n", "other.cfg": ""}, "class_1"),
    ],
)
def test_darknets_short_call_runs_the_model_that_it_names(bindweed, files, weed):
    blob_model("net.cfg"), Path("net.names").unlink(), Path("net.weights").rename("last.weights")
    for path, text in files.items():
        write(path, text)
    image = soil(np.random.default_rng(0), 256, 256).astype(np.uint8)
    image[64:72, 64:72] = 0, 255, 0
    cv2.imwrite("dog.png", image)
    (frame,) = bindweed.json("detect", "net.cfg", "last.weights", "dog.png")
    assert [one["name"] for one in frame["objects"]] == [weed]
    assert "goes before" in bindweed("detect", "dog.png", "net.cfg", "last.weights", status=2).stderr


def test_unusable_photos_are_named_and_get_no_result(bindweed):
    cv2.imwrite(str(write("in/grey.png")), cv2.imread(str(SCENE), cv2.IMREAD_GRAYSCALE))
    cv2.imwrite("in/dark.png", cv2.imread(str(SCENE)) // 50), photo("in/good.png")
    errors = bindweed("detect", "in", "--no-images", status=1).stderr
    assert "grey.png has no colour" in errors
    assert "dark.png is too dark" in errors
    assert listing("predictions") == ["good.txt", "predictions.names"]


def test_another_tools_model_may_be_for_any_picture(bindweed):
    cv2.imwrite("grey.png", cv2.imread(str(SCENE), cv2.IMREAD_GRAYSCALE))
    cfg = write("blobs.cfg", blob_model().read_text().partition("\n")[2])
    assert "grey.png has no colour" in bindweed("detect", "grey.png", "--model", cfg).stderr


def test_a_photo_never_replaces_the_results_of_another_of_its_name(bindweed):
    photo("a/IMG_1.jpg"), photo("b/IMG_1.jpg"), photo("c/IMG_2.jpg")
    bindweed("detect", "a"), bindweed("detect", "c")
    before = Path("predictions/IMG_1.jpg").read_bytes()
    assert "Choose another --out" in bindweed.error("detect", "b")
    assert Path("predictions/IMG_1.jpg").read_bytes() == before
    Path("a").rename("moved")
    bindweed("detect", "moved")


def test_the_folder_records_its_threshold(bindweed):
    bindweed("detect", photo("a.jpg"), "--thresh", 0.6)
    record = Record.from_json(Path("predictions/predictions.record").read_text(), "the folder")
    assert (record.threshold, record.names) == (0.6, ("sugar_beet", "weed"))


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_gpu_works_or_its_error_names_the_cure(bindweed, capfd, device):
    on_cpu = json_table(bindweed.json("detect", SCENE, "--device", "cpu")[0])
    if working_devices()[device]:
        assert "--device cpu" in bindweed.error("detect", SCENE, "--device", device)
    else:
        assert_same_rows(json_table(bindweed.json("detect", SCENE, "--device", device)[0]), on_cpu, 0.02, threshold=0.5)
    assert bindweed("detect", SCENE).stderr.startswith("Found")
    assert capfd.readouterr() == ("", "")


def test_a_gpus_batches_give_the_same_results(bindweed, scenes, monkeypatch):
    shutil.copytree(scenes, "in"), write("in/drawn_2.jpg", "broken"), photo("in/drawn_4.jpg")
    singly = bindweed.json("detect", "in", status=1)
    opened = Runner.__init__
    monkeypatch.setattr(Runner, "__init__", lambda one, *a, **k: opened(one, *a, **k) or setattr(one, "batch_size", 5))
    for ours, theirs in zip(bindweed.json("detect", "in", status=1), singly, strict=True):
        assert ours["filename"] == theirs["filename"]
        assert_same_rows(json_table(ours), json_table(theirs), 1e-5)
