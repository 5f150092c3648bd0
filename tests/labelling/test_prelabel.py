import json
import re
import shlex
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import cv2
import numpy as np
import PIL.Image
import pytest
from pycocotools.coco import COCO
from samples import blob_model, write

from bindweed_cli import Boxes
from bindweed_cli.core.clumps import find_clumps
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.labelling.prelabelling import on_rows

pytestmark = pytest.mark.slow


def test_every_editors_file_has_the_same_boxes_on_clean_copies(bindweed, photos):
    bindweed("prelabel", photos, "--out", "out", "--count", 4, "--classes", "beet,<vine>")
    written, coco = Reader().load(["out"]), COCO("out/cvat/drafts.json")
    tasks = json.loads(Path("out/label-studio/tasks.json").read_text())
    assert (len(written.photos), written.names, written.unlabelled) == (4, ("beet", "<vine>"), [])
    assert [one.get("value") for one in ElementTree.parse("out/label-studio/config.xml").iter("Label")] == [
        "beet",
        "<vine>",
    ]
    for index, (one, task) in enumerate(zip(written.photos, tasks, strict=True)):
        assert Path(one.path).read_bytes() == (photos / Path(one.path).name).read_bytes()
        assert Path("out", unquote(task["data"]["image"].partition("?d=")[2])).samefile(one.path)
        labels = written.labels.of_photo(index)
        expected = np.hstack([labels.xyxy[:, :2], labels.sizes])
        assert len(expected)
        np.testing.assert_allclose(
            [box["bbox"] for box in coco.imgToAnns[index + 1]], expected * (288, 192, 288, 192), atol=0.01
        )
        (prediction,) = task["predictions"]
        np.testing.assert_allclose(
            [[box["value"][key] for key in ("x", "y", "width", "height")] for box in prediction["result"]],
            100 * expected,
            atol=0.01,
        )
    marks = (prediction["model_version"], coco.dataset["info"]["description"], Path("out/README.txt").read_text())
    assert all("model-labelled" in mark for mark in marks)


def test_the_guide_starts_labelimg_with_its_own_names(bindweed, photos):
    bindweed("prelabel", photos, "--out", "out", "--count", 2, "--classes", "beet,vine")
    (command,) = re.findall(r"run: (labelImg .*)", Path("out/README.txt").read_text())
    image_dir, class_file, save_dir = (Path("out", word) for word in shlex.split(command)[1:])
    assert class_file.read_text() == "beet\nvine\n"
    assert [(save_dir / f"{path.stem}.txt").is_file() for path in image_dir.glob("*.jpg")] == [True, True]


def test_corrections_survive_a_second_run(bindweed, photos):
    bindweed("prelabel", photos, "--out", "out")
    corrected = write(min(Path("out/photos").glob("drawn*.txt")), "1 .5 .5 .1 .1\n")
    assert "not this command's" in bindweed.error("prelabel", photos, "--out", "out")
    assert corrected.read_text() == "1 .5 .5 .1 .1\n"
    assert len(list(Path("out/photos").glob("*.jpg"))) == 12


def test_near_duplicates_are_not_picked_twice_and_a_bad_photo_is_named(bindweed, photos):
    for index, path in enumerate(sorted(photos.iterdir())):
        PIL.Image.open(path).crop((15, 0, 288, 192)).save(photos / f"shifted{index}.png")
    write("in/broken.jpg", "text")
    assert len(bindweed.json("prelabel", photos, "--out", "out", status=1)["photos"]) == 12


def test_a_turned_photo_is_copied_upright(bindweed, scenes):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.open(scenes / "drawn_0.jpg").save("a.jpg", exif=exif)
    bindweed("prelabel", "a.jpg", "--out", "out")
    copy = PIL.Image.open("out/photos/a.jpg")
    assert (copy.size, dict(copy.getexif())) == ((192, 288), {})


def test_a_model_that_does_not_fit_gives_way_to_the_vegetation(bindweed, scenes):
    assert "vegetation" in bindweed.json("prelabel", scenes, "--out", "out", "--model", blob_model())["origin"]
    write("out/photos/classes.txt", "plant\nother"), write("one.names", "plant\nother")
    for path in Path("out/photos").glob("drawn*.txt"):
        write(path, path.read_text().replace("1 ", "0 ", 1).replace("\n1 ", "\n0 "))
    result = bindweed.json(
        "map", "--gt", scenes, "--names", "one.names", "--pred", "out/photos", "--class-map", "other=plant"
    )
    assert result["recall"] > 0.7


def test_clumps_get_a_class_that_is_not_the_stated_crop(bindweed, photos):
    call = "prelabel", photos, "--no-model", "--count", 1, "--classes", "vine,beet", "--crop", "beet", "--out", "out"
    (photo,) = bindweed.json(*call)["photos"]
    assert photo["boxes"]["vine"] > photo["boxes"]["beet"] == 0


def test_a_picture_that_shows_nothing_is_not_picked(bindweed, photos):
    cv2.imwrite("in/dark.jpg", np.full((192, 288, 3), 3, np.uint8))
    assert "dark.jpg is too dark" in bindweed("prelabel", photos, "--out", "out", status=1).stderr
    assert not Path("out/photos/dark.jpg").exists()


@pytest.mark.parametrize("degrees", [0, 35, 90])
def test_plants_on_rows_are_crop(degrees):
    mask = np.zeros((400, 400), np.uint8)
    for x, y, radius in [*((x, y, 14) for x in range(-100, 500, 45) for y in (110, 290)), (200, 200, 6), (130, 190, 6)]:
        cv2.circle(mask, (x, y), radius, 255, -1)
    mask = cv2.warpAffine(mask, cv2.getRotationMatrix2D((200, 200), degrees, 1), (400, 400), flags=cv2.INTER_NEAREST)
    corners = find_clumps(mask).xyxy
    boxes = Boxes.of(corners, np.zeros(len(corners)))
    is_central = np.hypot(*(boxes.cxcywh[:, :2] - 0.5).T) < 0.2
    assert on_rows(mask, boxes).tolist() == (~is_central).tolist()


def test_even_cover_has_no_rows():
    mask = (np.random.default_rng(0).random((300, 300)) < 0.2).astype(np.uint8) * 255
    assert on_rows(mask, Boxes.of()) is on_rows(0 * mask, Boxes.of()) is None
