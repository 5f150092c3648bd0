"""The teacher, on drawn scenes and a few real photos. These tests download DINOv2 once."""

import json
import os
import shutil
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from draw_scenes import soil, write_scenes
from samples import ROOT, write

from bindweed_cli import read_photo
from bindweed_cli.core.boxes import iou
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.datasets.dataset import SOIL
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.masks import read_mask
from bindweed_cli.imaging.images import size_of
from bindweed_cli.imaging.vegetation import clear_vegetation, pixel_boxes
from bindweed_cli.training.teacher import dinov2, features
from bindweed_cli.training.teacher.classifier import Point, Teacher, value_at
from bindweed_cli.training.teacher.features import FeatureStore
from bindweed_cli.training.teacher.pseudo_labels import pseudo_labelled
from bindweed_cli.training.teacher.questions import blind_check, blind_spots, next_questions

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    import_module("huggingface_hub.constants")  # the download keeps its usual place
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder / "bindweed/teacher"


@pytest.fixture(scope="module")
def truth(tmp_path_factory):
    return Reader().load([write_scenes(tmp_path_factory.mktemp("taught") / "set", 6, 192, 160, seed=3)])


@pytest.fixture(scope="module")
def store(truth):
    store = FeatureStore([photo.path for photo in truth.photos])
    list(store.prepare())
    return store


def leaf_points(truth, index):
    """Return a point deep inside the green of each box."""
    image, labels, points = read_photo(truth.photos[index].path), truth.labels.of_photo(index), []
    depth = cv2.distanceTransform(clear_vegetation(image), cv2.DIST_L2, 3)
    for (left, top, right, bottom), class_id in zip(pixel_boxes(labels, image), labels.classes, strict=True):
        x, y = np.add(cv2.minMaxLoc(depth[top:bottom, left:right])[3], (left + 0.5, top + 0.5)) / size_of(image)
        points.append(Point(truth.photos[index].path, x, y, class_id))
    return points


def pointed_set(truth, points, boxed=()):
    folder = Path(truth.photos[0].path).parent
    shutil.copytree(folder, "set", ignore=shutil.ignore_patterns("*.txt"))
    for index in boxed:
        shutil.copy(truth.photos[index].label_path, "set")
    rows = [f"{Path(photo).name},{x},{y},{truth.names[class_id]}" for photo, x, y, class_id in points]
    write("set/points.csv", "\n".join(["photo,x,y,class", *rows]))
    return Reader(keeps_points=True).load(["set"])


def test_features_agree_with_the_reference_implementation(truth):
    import torch
    from transformers import AutoModel

    image = read_photo(truth.photos[0].path)[:112, :154]
    rgb = (image[..., ::-1] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.no_grad():
        reference = AutoModel.from_pretrained(dinov2.REPOSITORY)(torch.tensor(rgb).float().permute(2, 0, 1)[None])
    ours = torch.tensor(dinov2.Dinov2()(image, np.ones((8, 11), bool)))
    assert torch.cosine_similarity(ours, reference.last_hidden_state[0, 1:]).mean() > 0.98


@pytest.mark.parametrize("content", [None, b"not a model"])
def test_a_teacher_that_cannot_be_had_is_named(monkeypatch, content):
    if content:
        write("teacher/model.safetensors", content)
    monkeypatch.setenv("BINDWEED_TEACHER", "teacher")
    with pytest.raises(BindweedError, match=r"Cannot load teacher .* huggingface.co/facebook/dinov2-small"):
        FeatureStore([])


def test_the_teacher_is_taken_from_a_folder(monkeypatch, store):
    from huggingface_hub import hf_hub_download

    monkeypatch.setenv("BINDWEED_TEACHER", os.path.dirname(hf_hub_download(dinov2.REPOSITORY, dinov2.FILE)))
    monkeypatch.setenv("XDG_CACHE_HOME", str(write("a file")))  # a cache that cannot be written
    monkeypatch.setattr(dinov2, "REPOSITORY", None)
    photo = store.ready[0]
    assert np.array_equal(FeatureStore([photo]).features(photo).vectors, store.features(photo).vectors)


def test_points_on_two_photos_name_the_plants_of_the_others(truth, store):
    teacher = Teacher(store, leaf_points(truth, 0) + leaf_points(truth, 1))
    unseen = [point for index in range(2, 6) for point in leaf_points(truth, index)]
    assert np.mean([value_at(teacher.class_map(one.photo), one) == one.class_id + 1 for one in unseen]) > 0.85


@pytest.mark.parametrize("correction", [SOIL, 2])
def test_one_click_corrects_a_leaf(truth, store, correction):
    clicked = leaf_points(truth, 2)[0]._replace(class_id=correction)
    teacher = Teacher(store, [*leaf_points(truth, 0), *leaf_points(truth, 1), clicked])
    assert value_at(teacher.class_map(clicked.photo), clicked) == correction + 1


def test_soil_beside_a_leaf_does_not_make_the_leaf_soil(truth, store):
    points, photo = leaf_points(truth, 0), truth.photos[0].path
    leaves = store.features(photo).leaves
    rim = np.argwhere(cv2.dilate(leaves.view(np.uint8), np.ones((5, 5), np.uint8)) > leaves)[::40]
    beside = [Point(photo, x, y, SOIL) for y, x in (rim + 0.5) / leaves.shape]
    assert np.array_equal(Teacher(store, points + beside).class_map(photo), Teacher(store, points).class_map(photo))


def test_questions_are_on_leaves_and_never_come_twice(store):
    points, skipped = [], next_questions(Teacher(store, []))
    for _ in range(5):
        spots = next_questions(Teacher(store, points), skipped=skipped)
        points += [Point(photo, round(x, 6), round(y, 6), int(x > 0.5)) for photo, x, y in spots]
    assert len({(one.photo, round(one.x, 3), round(one.y, 3)) for one in points + skipped}) == 30
    assert all(value_at(store.features(point.photo).leaves, point) for point in points)


def test_bare_soil_is_soil_and_bad_photos_are_left_out(truth, caplog):
    cv2.imwrite("bare.png", soil(np.random.default_rng(0), 192, 160).clip(0, 255).astype(np.uint8))
    cv2.imwrite("black.png", np.zeros((160, 192, 3), np.uint8))
    store = FeatureStore(["bare.png", "black.png", str(write("broken.jpg", "text"))])
    assert list(store.prepare()) == ["bare.png"]
    assert "black.png is too dark" in caplog.text
    assert "broken.jpg" in caplog.text
    assert Teacher(store, [*leaf_points(truth, 0), Point("bare.png", 1, 1, SOIL)]).class_map("bare.png").mean() < 0.005


def test_a_large_set_is_sampled_without_reading_it():
    photos = [f"{number}.jpg" for number in range(5000)]
    sample = FeatureStore(photos, needed=["7.jpg", "7.jpg", "9.jpg"]).sample
    assert sample[:2] == ["7.jpg", "9.jpg"]
    assert len(set(sample)) == features.SAMPLE_SIZE
    assert np.ptp([photos.index(photo) for photo in sample]) > 4500


def test_the_cache_serves_copies_mends_itself_and_keeps_its_size(store, cache, monkeypatch):
    shutil.copytree(cache, own := Path("own/bindweed/teacher"))
    monkeypatch.setenv("XDG_CACHE_HOME", "own")
    copy, expected = shutil.copy(store.ready[0], "renamed.jpg"), store.features(store.ready[0]).vectors
    with monkeypatch.context() as patch:
        patch.setattr(dinov2.Dinov2, "__call__", None)
        assert np.array_equal(FeatureStore([]).features(copy).vectors, expected)
    newest = max(own.iterdir(), key=os.path.getmtime)
    newest.write_bytes(newest.read_bytes()[:999])
    assert np.array_equal(FeatureStore([]).features(copy).vectors, expected)
    monkeypatch.setattr(features, "CACHE_BYTES", newest.stat().st_size)
    list(FeatureStore([]).prepare())
    assert list(own.iterdir()) == [newest]


def test_the_blind_checks_interval_holds_the_truth_nine_times_in_ten():
    """Photos differ in their leaves and in the teacher's errors, so a draw that favours some would fail."""
    rng, true, named = np.random.default_rng(0), {}, {}
    for photo, leaves, wrong in (("a", 0.8, 0.05), ("b", 0.1, 0.7), ("c", 0.3, 0.2)):
        true[photo] = (rng.random((20, 30)) < leaves) * rng.choice([1, 2], (20, 30), p=[0.75, 0.25])
        named[photo] = true[photo] * (rng.random((20, 30)) > wrong)
    store = SimpleNamespace(
        ready=list(true), features=lambda one: SimpleNamespace(leaves=true[one], fill=true[one] > 0)
    )
    every_true, every_named = np.array(list(true.values())), np.array(list(named.values()))
    holds = []
    for seed in range(200):
        answers = [Point(*spot, value_at(true[spot.photo], spot) - 1) for spot in blind_spots(store, 40, seed)]
        for class_id, share in blind_check(SimpleNamespace(class_map=named.get), answers).items():
            holds.append(share.low <= (every_named[every_true == class_id + 1] > 0).mean() <= share.high)
    assert 0.9 <= np.mean(holds) < 0.99


def test_pseudo_labels_are_marked_repeatable_and_outranked_by_drawn_boxes(truth):
    dataset = pointed_set(truth, leaf_points(truth, 0)[:1] + leaf_points(truth, 1)[:1], boxed=[1, 2])
    assert set(dataset.points.classes) == {0}  # the other class is known from the boxes alone
    files, labelled = sorted(os.listdir("set")), pseudo_labelled(dataset)
    assert sorted(os.listdir("set")) == files
    assert np.array_equal(pseudo_labelled(dataset).labels.xyxy, labelled.labels.xyxy)
    hits = []
    for index, photo in enumerate(labelled.photos):
        number, found = int(Path(photo.path).stem[-1]), labelled.labels.of_photo(index)
        true = truth.labels.of_photo(number)
        if number in (1, 2):
            assert not photo.outlined_by
            assert np.array_equal(found.xyxy, true.xyxy)
        else:
            assert photo.outlined_by == "facebook/dinov2-small"
            assert read_mask(labelled, index, (192, 160)).any()
            same = (iou(true.xyxy[:, None], found.xyxy) > 0.5) & (true.classes[:, None] == found.classes)
            hits += same.any(axis=1).tolist()
    assert np.mean(hits) > 0.6


def test_points_of_one_class_make_no_model(truth, bindweed):
    pointed_set(truth, [point for point in leaf_points(truth, 0) if point.class_id == 0])
    assert f"no point on a green leaf of {truth.names[1]}" in bindweed.error("train", "set", "--out", "run")


def test_the_benchmark_runs(truth, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    shutil.copytree(Path(truth.photos[0].path).parent, "data/beet")
    write("data/beet/obj.names", "beet\nweed\n")
    monkeypatch.setattr("sys.argv", ["clicks", "data", "out", "beet", "--seeds=1", "--answers=15", "--steps=2"])
    import_module("clicks").main()
    assert len(capsys.readouterr().out.splitlines()) == 3
    assert json.loads(Path("out/beet-teacher-15-0/scores.json").read_text())["crop IoU"] > 0.6
    assert len(Path("out/beet-student-15-0/photos/points.csv").read_text().splitlines()) == 16


def test_thirty_answers_find_the_weeds_of_real_photos(shared, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    clicks, photos = import_module("clicks"), Reader().load([shared / "data/peanut/train"])
    photos = photos.subset(np.arange(len(photos.photos)) % 15 == 0)
    teacher = clicks.taught(photos, 30, seed=0)
    scores = clicks.weed_scores(photos, [teacher.class_map(photo.path) for photo in photos.photos])
    assert scores["crop IoU"] > 0.75
    assert scores["weed IoU"] > 0.4
