"""Which photos a run learns and scores, and what its model knows of them."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from draw_scenes import write_scenes
from samples import ROOT, SMALL_CFG, photo, write

from bindweed_cli import load
from bindweed_cli.darknet.network import read_network
from bindweed_cli.datasets.dataset import UNKNOWN, Annotations
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.model.record import Record
from bindweed_cli.training import run
from bindweed_cli.training.crops import Crops
from bindweed_cli.training.data import Data
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.recipes.quick.recipe import Quick
from bindweed_cli.training.settings import Settings
from bindweed_cli.training.train import train

pytestmark = pytest.mark.slow


def read(*datasets, learned=(), **settings):
    return Data.read(Settings(tuple(map(str, datasets)), **settings), learned, print)


def hashes(paths):
    return {hashlib.sha256(Path(path).read_bytes()).hexdigest()[:12] for path in paths}


def paths(dataset):
    return {one.path for one in dataset.photos}


def batches(dataset, synth=True, auxiliary=()):
    network, dataset = read_network(ROOT / "weights/beet.cfg"), Reader().load([dataset])
    record = Record(dataset.names, (128, 128), True, "bindweed", network.stride)
    recipe = Quick(DarknetModule(network), record, synth, [Reader().load([one]) for one in auxiliary])
    recipe.learn_from(dataset)
    return [recipe.batches(step, np.random.default_rng(step))[0] for step in range(6)]


def labels_of(*given, **more):
    return Annotations.merge([batch.labels for batch in batches(*given, **more)])


def test_a_fifth_of_a_large_set_is_held_out_and_never_learned(drawn):
    data = read(drawn[0])
    assert 6 <= len(data.valid.photos) <= 10
    assert len(paths(data.train) | paths(data.valid)) == 40 == len(data.train.photos) + len(data.valid.photos)
    assert set(data.trained_on) == hashes(paths(data.train))


def test_a_small_set_is_learned_whole_and_gets_no_score(bindweed, scenes):
    result = bindweed("train", scenes, "--out", "run", "--size", 64, "--steps", 1)
    assert "no other boxed photos" in result.stdout
    assert "mAP" not in result.output
    record = load("run").record
    assert record.accuracy is None
    assert set(record.trained_on) == hashes(scenes.glob("*.jpg")) | set(load("beet").record.trained_on)


def test_no_photo_is_scored_that_a_start_or_its_start_has_learned(drawn):
    def record(name, photos, **settings):
        return train(Settings((str(photos),), steps=1, **settings), name).record

    record("first", drawn[1], model=str(write("small.cfg", SMALL_CFG)))
    record("second", drawn[0], model="first")
    shutil.copytree(drawn[2], "mixed")
    for file in drawn[1].glob("drawn_*"):
        shutil.copy(file, f"mixed/renamed_{file.name}")
    assert record("third", drawn[0], model="second", valid="mixed").accuracy.photos == 12
    assert record("fourth", drawn[0], model="second", valid=str(drawn[1])).accuracy is None
    anew = record("fifth", drawn[0], model="third", init="none", valid="mixed")
    assert (anew.accuracy.photos, len(anew.trained_on)) == (20, 40)


def test_photos_that_a_start_has_learned_are_not_held_out(drawn):
    data = read(drawn[0], learned=hashes(drawn[0].glob("*.jpg")))
    assert (len(data.train.photos), data.valid) == (40, None)


def test_photos_that_are_trained_on_pasted_or_borrowed_are_not_scored(bindweed, drawn):
    bindweed("synth", drawn[0], "--out", "made", "--count", 30, "--recipe", "paper")
    sources = json.loads(Path("made/manifest.json").read_text())["sources"]
    data = read(drawn[0], "made")
    assert 32 < len(data.train.photos) < 62
    assert not paths(data.valid) & {path for one in paths(data.train) for path in sources.get(Path(one).name, ())}
    unused = set(map(str, drawn[0].glob("*.jpg"))).difference(*sources.values())
    assert paths(read("made", valid=str(drawn[0])).valid) == unused
    assert read(drawn[1], valid=str(drawn[1])).valid is None
    assert read(drawn[1], valid=str(drawn[2]), borrow=(str(drawn[2]),)).valid is None


def test_the_crop_is_stored_and_passed_on_to_a_model_with_the_same_classes(bindweed, scenes):
    call = ("train", scenes, "--steps", 1, "--names", write("a.names", "dock\nmaize\n"))
    assert "no class" in bindweed.error(*call, "--size", 64, "--crop", "wheat", "--out", "run")
    assert "--crop" in bindweed(*call, "--size", 64, "--out", "unknown").stderr
    bindweed(*call, "--size", 64, "--crop", "maize", "--out", "run")
    bindweed(*call, "--model", "run", "--out", "next")
    assert [load(one).record.crops for one in ("unknown", "run", "run/best.cfg", "next")] == [None, (1,), (1,), (1,)]


@pytest.mark.parametrize(
    ("photos", "settings", "steps", "crops"),
    [(3, {}, 300, 8), (10, {}, 300, 8), (27, {}, 600, 8), (10, {"init": "none"}, 4000, 16), (10, {"steps": 7}, 7, 8)],
)
def test_the_default_budget_follows_the_set_and_the_start(photos, settings, steps, crops, monkeypatch):
    def stop(report):
        raise InterruptedError

    monkeypatch.setattr(run, "_CHECKPOINT_SECONDS", 0)
    with pytest.raises(InterruptedError):
        train(Settings((str(write_scenes(Path("set"), photos, 64, 64, seed=0)),), **settings), "run", stop)
    state = json.loads(str(np.load("run/checkpoint.npz")["facts"]))
    assert (state["settings"]["steps"], state["seen"]) == (pytest.approx(steps, rel=0.01), crops)


def test_a_set_with_points_is_learned_through_the_teacher_and_gets_no_score(scenes, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))
    drawn, rows = Reader().load([scenes]), ["photo,x,y,class"]
    write("set/classes.txt", "\n".join(drawn.names))
    for index, one in enumerate(drawn.photos[:4]):
        name, labels = Path(shutil.copy(one.path, "set")).name, drawn.labels.of_photo(index)
        rows += [
            f"{name},{x},{y},{drawn.names[n]}" for (x, y, *_), n in zip(labels.cxcywh, labels.classes, strict=True)
        ]
    write("set/points.csv", "\n".join(rows))
    reports = []
    outcome = train(Settings(("set",), size=(64, 64), steps=1), "run", reports.append)
    assert [(one.stage, one.done) for one in reports[-2:]] == [("labelling", 1), ("training", 1)]
    assert (outcome.map, outcome.record.accuracy) == (None, None)
    assert hashes(Path("set").glob("*.jpg")) <= set(outcome.record.trained_on)
    assert train(Settings(("set",), steps=2), "run", resume=True).step == 2


def test_mm_per_pixel_is_the_scale_of_the_photos(bindweed):
    photo("set/a.jpg", (256, 128), "0 .5 .5 .2 .2")
    bindweed("train", "set", "--size", 64, "--mm-per-pixel", 0.5, "--steps", 1, "--out", "run")
    assert (load("run").record.mm_per_pixel, load("run").record.photo_size) == (2, (256, 128))


def test_borrowing_brings_a_class_that_the_set_lacks_and_no_synth_pastes_nothing(drawn):
    shutil.copytree(drawn[1], "beet")
    for labels in Path("beet").glob("drawn_*.txt"):
        labels.write_text("".join(line for line in labels.read_text().splitlines(True) if line[0] == "0"))
    plain, pasted = (labels_of("beet", synth) for synth in (False, True))
    assert set(plain.classes) == set(pasted.classes) == {0}
    assert len(pasted) > 1.2 * len(plain)
    assert (labels_of("beet", auxiliary=[drawn[0]]).classes == 1).mean() > 0.2


def test_a_crowd_is_neither_a_plant_nor_soil():
    photo("set/a.jpg", (128, 128))
    boxes = [{"bbox": [8, 8, 16, 16], "iscrowd": 0}, {"bbox": [48, 48, 70, 70], "iscrowd": 1}]
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 128, "height": 128}],
        "categories": [{"id": 1, "name": "dock"}],
        "annotations": [{"id": index, "image_id": 1, "category_id": 1, **box} for index, box in enumerate(boxes)],
    }
    write("set/labels.json", json.dumps(coco))
    assert labels_of("set", synth=False).sizes.max() < 0.3
    assert (batches("set", synth=False)[0].masks == UNKNOWN).mean() > 0.1


def test_a_class_with_one_large_plant_among_specks_shows_it_often():
    specks = [f"0 {0.05 + 0.02 * step} 0.05 0.01 0.01" for step in range(20)]
    photo("set/a.jpg", (1000, 1000), "\n".join([*specks, "0 0.7 0.7 0.15 0.15"]))
    crops = Crops(PhotoStore(Reader().load(["set"]), lambda size: size), None, 32, count=100)
    scenes = crops.batch(np.random.default_rng(0))
    assert np.mean([(scene.boxes.sizes * 256 > 40).all(axis=1).any() for scene in scenes]) > 0.4  # evenly: about 0.1
