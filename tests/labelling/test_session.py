import json
import os
import random
import shlex
import shutil
import sqlite3
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest
from draw_scenes import draw_scene, soil
from samples import ROOT, write

from bindweed_cli import BindweedError, Boxes, load, read_photo
from bindweed_cli.core.boxes import iou
from bindweed_cli.datasets.dataset import SOIL
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.sources import list_sources
from bindweed_cli.labelling import server
from bindweed_cli.labelling.labels import BoxLabel, Classes, PhotoLabels, PlantClass, PointLabel, box_labels
from bindweed_cli.labelling.mistakes import find_mistakes
from bindweed_cli.labelling.pictures import read_ground
from bindweed_cli.labelling.project import Project
from bindweed_cli.labelling.session import Change, Session

NAMES = ("beet", "vine")
BOX = (0.1, 0.2, 0.3, 0.6)


def photo(path, size=(72, 48), label=None, **options):
    pixels = draw_scene(np.random.default_rng(list(str(path).encode())), *size)[0]
    PIL.Image.fromarray(pixels[..., ::-1]).save(write(path), **options)
    if label is not None:
        write(Path(path).with_suffix(".txt"), label)


def opened(photos, out="out", names=NAMES, **options):
    project = Project(Path(photos), Path(out))
    project.start_with(names)
    session = Session(project, **options)
    while session.save_next():
        pass
    return session


def reopened(session):
    return opened(session.project.given, session.project.out, ())


def finish(session, number, *boxes):
    for box, class_id in boxes:
        session.change(Change(number, box=BoxLabel(str(box), box, class_id)))
    session.change(Change(number, stage="done"))


def number_of(session, name):
    return [one.name for one in session.project.photos].index(name)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and "/." not in str(path)}


def splits(session):
    return {
        one.name: copy.split("/")[0] for one, copy in zip(session.project.photos, session.project.copies, strict=True)
    }


def mistakes(session):
    while session.mistakes.look_at_next():
        pass
    return session.mistakes.likeliest_first()


def with_bundled_model(folder):
    for suffix in (".cfg", ".weights", ".onnx"):
        write(f"{folder}/model/best{suffix}", (ROOT / f"weights/beet{suffix}").read_bytes())


def test_the_folder_holds_points_and_finished_boxes_but_no_blind_answer(photos):
    before, session = files(photos), opened(photos)
    session.change(Change(0, point=PointLabel(0.25, 0.5, 1)))
    session.change(Change(0, point=PointLabel(0.75, 0.5, SOIL)))
    session.change(Change(0, check=PointLabel(0.125, 0.125, 0)))
    session.change(Change(3, box=BoxLabel("unfinished", BOX, 0)))
    finish(session, 2, (BOX, 1))
    dataset = Reader(keeps_points=True).load(["out"])
    assert (dataset.names, dataset.labels.classes.tolist()) == (NAMES, [1])
    assert (dataset.points.xy.tolist(), dataset.points.classes.tolist()) == ([[0.25, 0.5], [0.75, 0.5]], [1, SOIL])
    np.testing.assert_allclose(dataset.labels.xyxy, [BOX])
    (boxed,) = (one for one in dataset.photos if one.is_boxed)
    assert Path(boxed.path).read_bytes() == before[Path(session.project.photos[2].path)]
    assert files(photos) == before


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_actions_undos_and_restarts_leaves_the_set_that_a_plain_list_of_states_gives(photos, seed):
    rng, session = random.Random(seed), opened(photos)
    states, undone = [({}, frozenset())], []
    for _ in range(60):
        (boxes, done), number, action = states[-1], rng.randrange(3), rng.random()
        if action < 0.2:
            session.project.undo()
            undone += [states.pop()] if len(states) > 1 else []
        elif action < 0.3:
            session.project.undo(redo=True)
            states += [undone.pop()] if undone else []
        elif action < 0.35:
            session, states, undone = reopened(session), states[-1:], []
        elif action < 0.6:
            session.change(Change(number, stage="new" if number in done else "done"))
            states, undone = [*states, (boxes, done ^ {number})], []
        else:
            name, left, class_id = rng.choice("abc"), rng.randrange(9) / 10, rng.choice([SOIL, 0, 1])
            session.change(Change(number, box=BoxLabel(name, (left, 0, left + 0.1, 1), class_id)))
            states, undone = [*states, (boxes | {(number, name): (class_id, left + 0.05)}, done)], []
        boxes, done = states[-1]
        expected = {
            Path(session.project.photos[one].name).stem: sorted(
                f"{class_id} {x:.6f} 0.500000 0.100000 1.000000"
                for (owner, _), (class_id, x) in boxes.items()
                if owner == one and class_id != SOIL
            )
            for one in done
        }
        assert {path.stem: sorted(path.read_text().splitlines()) for path in Path("out").glob("*/*.txt")} == expected


def test_a_photo_keeps_its_split_when_others_join_or_the_folder_moves(photos):
    before = splits(opened(photos))
    for number in range(12):
        photo(photos / f"later/{number}.jpg")
    after = splits(opened(photos.rename("moved")))
    assert before.items() < after.items()
    assert [list(one.values()).count("valid") for one in (before, after)] == [3, 6]


def test_splits_that_share_a_folder_are_kept():
    for name in "abcd":
        photo(f"set/{name}.jpg", label="0 .5 .5 .2 .2")
    write("set/train.txt", "a.jpg\nb.jpg\nc.jpg\n"), write("set/valid.txt", "d.jpg\n")
    opened(write("set/obj.data", "classes=1\ntrain=train.txt\nvalid=valid.txt\n"), names=("beet",))
    train, valid = Reader().train_and_valid(["out"])
    assert [[Path(one.path).stem for one in part.photos] for part in (train, valid)] == [["a", "b", "c"], ["d"]]


def test_a_models_boxes_are_not_taken_for_labels_but_those_beside_them_are(bindweed, photos):
    bindweed("prelabel", photos, "--out", "picked", "--count", 3)
    mixed, scored, _ = sorted(Path("picked/photos").glob("drawn*.txt"))
    write(mixed, "1 .5 .5 .1 .1\n0 .2 .2 .1 .1 0.9\n"), write(scored, "1 .5 .5 .1 .1 0.9\n")
    opened("picked/photos", names=())
    kept = {path.name: path.read_text() for path in Path("out").glob("*/*.txt")}
    assert kept == {mixed.name: "1 0.500000 0.500000 0.100000 0.100000\n"}


def test_a_set_of_points_keeps_them(photos):
    write(photos / "classes.txt", "beet\nvine\n")
    write(photos / "points.csv", "photo,x,y,class\n" + "".join(f"drawn é{n}.jpg,.5,.5,vine\n" for n in range(12)))
    opened(photos, names=())
    assert Reader(keeps_points=True).load(["out"], "train").points.classes.tolist() == [1] * 12


def test_a_photo_that_was_worked_on_keeps_its_earlier_labels_whatever_becomes_of_their_file():
    photo("set/a.jpg", label="0 .5 .5 .2 .2"), photo("set/b.jpg", label="0 .5 .5 .2 .2")
    session = opened("set")
    session.change(Change(number_of(session, "a.jpg"), box=BoxLabel("new", BOX, 1)))
    write("set/a.txt"), write("set/b.txt")
    reopened(session)
    assert {path.stem: path.read_text().count("\n") for path in Path("out").glob("*/*.txt")} == {"a": 2, "b": 0}


def test_every_photo_gets_labels_of_its_own_whatever_its_name():
    names = ["a.jpg", "a.png", "A.JPG", "classes.jpg", "day 2/a.jpg", "test/b.jpg", os.fsdecode(b"s\xfcd\n.jpg")]
    for number, name in enumerate(names):
        photo("one.jpg", size=(60 + number, 40), format="PNG" if name.endswith("png") else "JPEG")
        write(Path("in", name), Path("one.jpg").read_bytes())
    session = opened("in", "in/out")
    for number, one in enumerate(session.project.photos):
        finish(session, number, ((0, 0, 1, PIL.Image.open(one.path).width / 100), 0))
    assert len(reopened(session).project.photos) == len(names)
    assert len(list_sources(["in"])) == len(names)  # other commands do not take the copies for more photos
    dataset = Reader().load(["in/out"])
    assert (len(dataset.photos), dataset.names) == (len(names), NAMES)
    np.testing.assert_allclose(dataset.labels.xyxy[:, 3] * 100, dataset.pixel_sizes()[:, 0], atol=1e-3)


def test_another_cards_photo_of_the_same_name_takes_nothing_from_the_first(caplog):
    photo("monday/IMG_1.jpg"), photo("friday/IMG_1.jpg", size=(90, 40))
    finish(opened("monday"), 0, (BOX, 0))
    friday = opened("friday")
    assert [len(one.boxes) for one in friday.project.labels] == [0, 1] and "IMG_1.jpg" in caplog.text
    finish(friday, 0, (BOX, 1))
    dataset = Reader().load(["out"])
    assert sorted(zip(dataset.pixel_sizes()[:, 0], dataset.labels.classes, strict=True)) == [(72, 0), (90, 1)]


def test_an_unreadable_or_dark_photo_is_named_and_a_mended_one_is_labelled_once():
    write("in/broken.jpg", "text"), photo("in/good.jpg"), cv2.imwrite("in/dark.jpg", np.full((48, 72, 3), 3, np.uint8))
    session = opened("in")
    broken = number_of(session, "broken.jpg")
    assert "broken.jpg" in server.photo(session, broken)["failure"]
    assert "too dark" in server.photo(session, number_of(session, "dark.jpg"))["failure"]
    assert server.photo(session, broken)["next"] == number_of(session, "good.jpg")
    with pytest.raises(BindweedError, match=r"broken\.jpg"):
        finish(session, broken)
    photo("in/broken.jpg")
    os.utime("in/broken.jpg", (1, 1))
    assert session.pictures.notice_mended() and len(server.status(session)["left_out"]) == 1
    finish(session, broken, (BOX, 0))
    assert sorted(len(one.boxes) for one in reopened(session).project.labels) == [0, 0, 1]


def test_a_damaged_photo_of_a_labelled_set_stays_out_until_it_is_mended():
    photo("set/a.jpg", label="0 .5 .5 .2 .2"), photo("set/b.jpg", label="0 .5 .5 .2 .2")
    whole = Path("set/b.jpg").read_bytes()
    write("set/b.jpg", whole[:-200])
    assert "b.jpg is cut short" in server.status(opened("set"))["left_out"][0]
    assert sorted(os.listdir("out/train")) == ["a.jpg", "a.txt"]
    write("set/b.jpg", whole), opened("set")
    assert len(Reader().load(["out"]).labels) == 2


def test_labels_stay_on_their_pixels_when_a_photo_is_turned_or_moved(caplog):
    exif = PIL.Image.Exif()
    exif[0x0112] = 1
    photo("in/turned.jpg", exif=exif), photo("in/moved.jpg")
    session = opened("in")
    for number in (0, 1):
        session.change(Change(number, box=BoxLabel("a", BOX, 0)))
    exif[0x0112] = 6
    photo("in/turned.jpg", exif=exif), Path("in/moved.jpg").unlink()
    os.utime("in/turned.jpg", (2**32, 2**32))
    shown = [server.photo(reopened(session), number) for number in (0, 1)]
    assert [(one["size"], len(one["boxes"])) for one in shown] == [((72, 48), 1)] * 2
    assert "turned.jpg" in caplog.text and "moved.jpg" in caplog.text


@pytest.mark.parametrize("edits", [(0,), (1,), (2,), (0, 1)])
def test_what_another_program_changed_is_taken_in_and_nothing_is_left(photos, edits):
    session = opened(photos)
    finish(session, 0, (BOX, 0))
    session.change(Change(2, point=PointLabel(0.5, 0.5, 1)))
    points = Path("out/points.csv").read_text().replace("0.500000,vine", "0.25,beet")
    changes = [
        ("out/classes.txt", "beet\nbindweed\ngrass\n"),
        (next(Path("out").glob("*/*.txt")), "1 .5 .5 .1 .1\n"),
        ("out/points.csv", points),
    ]
    for edit in edits:
        write(*changes[edit])
    with pytest.raises(BindweedError, match="Another program changed"):
        session.change(Change(0, stage="new"))
    session = reopened(session)
    finish(session, 3)
    dataset = Reader(keeps_points=True).load(["out"])
    assert (len(session.project.photos), dataset.names) == (12, ("beet", "bindweed", "grass") if 0 in edits else NAMES)
    assert dataset.labels.classes.tolist() == [int(1 in edits)]
    assert (dataset.points.xy[0, 1], *dataset.points.classes) == ((0.25, 0) if 2 in edits else (0.5, 1))


def test_folders_that_would_mix_work_are_refused(bindweed, photos, scenes):
    write("other/notes.txt", "mine"), shutil.copytree(scenes, "set"), Path("empty").mkdir(), opened(photos)
    for source, out, message in [
        (photos, "other", "holds other work"),
        (photos, photos, "never changed"),
        ("set", "set/out", "inside the set"),
        ("empty", "new", "no photos"),
        ("set", "out", "other classes"),
    ]:
        assert message in bindweed.error("label", source, "--out", out)
    assert "no class maize" in bindweed.error("label", photos, "--out", "out", "--crop", "maize")


def test_a_class_that_was_used_can_go_and_come_back(photos):
    session = opened(photos, names=("mistake", *NAMES))
    finish(session, 0, (BOX, 0), ((0.5, 0.5, 0.6, 0.6), 2))
    session.change(Change(0, point=PointLabel(0.5, 0.5, 0)))
    before, project = files("out"), session.project
    project.set_classes(project.classes[1:])
    dataset = Reader(keeps_points=True).load(["out"])
    assert (dataset.names, dataset.labels.classes.tolist(), len(dataset.points)) == (NAMES, [1], 0)
    project.undo()
    assert files("out") == before
    for names in (["beet", "Beet"], ["beet", " "], ["beet", "Soil"], []):
        with pytest.raises(BindweedError):
            project.set_classes(Classes.of(names))


def test_a_labelled_set_is_copied_whole_and_only_its_missing_plants_are_asked_about(scenes):
    shutil.copytree(scenes, "set")
    removed = {}
    for path in sorted(Path("set").glob("*.txt"))[:6]:
        first, *others = path.read_text().splitlines()
        removed[f"{path.stem}.jpg"] = np.array(first.split()[1:3], float)
        write(path, "\n".join(others))
    before, session = files("set"), opened("set", names=())
    assert len(Reader().load(["out"], "train").labels) == len(Reader().load(["set"]).labels)
    missing = [(number, one.label) for number, one in mistakes(session) if one.label.class_id == SOIL]
    assert len(missing) >= 5
    for number, label in missing:
        assert np.abs(np.reshape(label.box, (2, 2)).mean(0) - removed[session.project.photos[number].name]).max() < 0.05
        session.change(Change(number, box=BoxLabel(label.id, label.box, 0)))
    assert not [one for _, one in mistakes(session) if one.label.class_id == SOIL]
    assert (len(Reader().load(["out"]).labels), files("set")) == (
        len(Reader().load(["set"]).labels) + len(missing),
        before,
    )


@pytest.mark.slow
def test_no_box_around_a_labelled_real_plant_is_called_missing(shared):
    session = opened(shared / "data/soy/valid", names=())
    for number, mistake in mistakes(session):
        labels, box = session.project.labels[number].numbered(session.project.classes), np.array(mistake.label.box)
        assert iou(labels.xyxy, box).max(initial=0) < 0.2


def test_a_label_that_the_model_names_otherwise_is_doubted_until_it_is_checked(scenes):
    path, model = str(scenes / "drawn_0.jpg"), load()
    found = model(read_photo(path))[0]
    (label,) = box_labels(Boxes.of(found.xyxy.clip(0, 1), 1 - found.classes))
    for labels, expected in ((label, found.classes.tolist()), (BoxLabel(label.id, label.box, label.class_id), [])):
        asked = find_mistakes(*read_ground(path, 640, model), PhotoLabels((labels,)), Classes.of(model.names), model)
        assert [one.looks_like for one in asked if one.label.id == label.id] == expected


def test_no_model_has_a_say_in_held_out_photos(scenes, monkeypatch):
    shutil.copytree(scenes, "set/train"), photo("set/valid/a.jpg", label=""), shutil.move("set/train/obj.names", "set")
    session, asked = opened("set", names=()), {}
    monkeypatch.setattr(
        "bindweed_cli.labelling.mistakes.find_mistakes",
        lambda picture, *rest: asked.update({picture.path: rest[-1]}) or [],
    )
    mistakes(session)
    assert (
        {path for path, model in asked.items() if not model} == set(map(str, Path("out/valid").glob("*.jpg"))) != set()
    )


def test_the_score_is_maps_own_on_held_out_ground_that_was_never_trained_on(bindweed, photos, scenes):
    project, truth = opened(photos, names=load().names).project, Reader().load([scenes])
    copied, *clean = filter(project.is_held_out, range(12))
    PIL.Image.open(project.path(0)).crop((12, 0, 288, 192)).save(project.path(copied))
    with_bundled_model("out")
    session = Session(project)
    by_name = {Path(one.path).name: truth.labels.of_photo(index) for index, one in enumerate(truth.photos)}
    for number, one in enumerate(project.photos):
        finish(
            session,
            number,
            *((label.box, label.class_id) for label in box_labels(by_name[one.name.replace(" é", "_")])),
        )
    assert session.update_score() and not session.update_score()
    listing = write("out/held.txt", "".join(f"{project.copies[number]}\n" for number in clean))
    expected = bindweed.json("map", "--gt", listing, "--model", "out/model")["map"]
    assert (session.score.photos, session.score.left_out) == (2, 1)
    assert session.score.map50 == pytest.approx(expected) and expected > 0


@pytest.mark.slow
def test_points_make_a_model_that_knows_its_crop_and_its_new_names(bindweed, photos, scenes, caplog):
    pytest.importorskip("torch")
    session = opened(photos, "my field", steps=2)
    project = session.project
    project.start_with(crops=["beet"])
    session.prepare_teacher()
    for number, one in enumerate(project.photos):
        truth = Reader().load([scenes / one.name.replace(" é", "_")]).labels
        if project.is_held_out(number):
            finish(session, number, *((label.box, label.class_id) for label in box_labels(truth)))
            continue
        for (x, y), class_id in zip(truth.cxcywh[:, :2].tolist(), truth.classes.tolist(), strict=True):
            session.change(Change(number, point=PointLabel(x, y, class_id)))
    session.trainer.progress = 0
    with caplog.at_level("INFO", "bindweed"):
        assert session.train_if_asked() and not server.model(session)["is_outdated"]
    assert "which classes are crop" not in caplog.text
    record = load("my field/model").record
    assert (record.names, record.crops, len(set(record.trained_on) - set(load().record.trained_on))) == (NAMES, (0,), 9)
    with session:
        project.set_classes([PlantClass(0, "rübe", False), PlantClass(1, "vine", True)])
    for file in ("best.onnx", "best.cfg"):
        record = load(f"my field/model/{file}").record
        assert (record.names, record.crops) == (("rübe", "vine"), (1,))
    count, train = (shlex.split(command)[1:] for command in session.commands.values())
    assert len(bindweed.json(*count)["photos"]) == 12
    assert "validating on 3," in bindweed(*train, "--steps", 1).stderr
    assert load("final_model").record.crops == (1,)


@pytest.mark.slow
def test_training_carries_on_from_a_users_own_model(photos):
    pytest.importorskip("torch")
    cfg = write("mine.cfg", (ROOT / "weights/beet.cfg").read_text().replace("=512", "=288"))
    shutil.copy(ROOT / "weights/beet.weights", "mine.weights"), write("mine.names", "vine\nbeet\n")
    session = opened(photos, names=(), model=str(cfg), steps=2)
    finish(session, 0, (BOX, 0))
    session.wants_teacher, session.trainer.progress = False, 0
    session.train_if_asked()
    assert (load("out/model").names, load("out/model").record.size) == (("vine", "beet"), (288, 288))


@pytest.mark.parametrize(
    ("crop", "weed", "answers", "advice"),
    [
        ((10, 10), (5, 5), 40, "unknown"),
        ((30, 30), (9, 10), 40, "good"),
        ((30, 30), (2, 2), 40, "unknown"),
        ((30, 30), (7, 10), 40, "unknown"),
        ((30, 30), (4, 10), 40, "teach more"),
        ((30, 30), (4, 10), 80, "draw boxes"),
        ((97, 97), (3, 3), 40, "too rare"),
    ],
)
def test_the_blind_check_says_stop_only_when_every_class_is_shown_to_be_good(crop, weed, answers, advice):
    from scipy.stats import binomtest

    from bindweed_cli.labelling.leaves import Share, verdict

    shares = {number: Share(*one, *binomtest(*one).proportion_ci(0.9)) for number, one in enumerate((crop, weed))}
    assert verdict(shares, 2, answers) == advice


def test_a_turned_photo_is_upright_and_a_click_boxes_only_green():
    upright = soil(np.random.default_rng(0), 400, 600).clip(0, 255).astype(np.uint8)
    cv2.ellipse(upright, (100, 450), (40, 60), 0, 0, 360, (60, 150, 50), -1)
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(np.rot90(upright[..., ::-1])).save(write("in/a.jpg"), exif=exif, quality=95)
    pictures = opened("in").pictures
    assert np.abs(cv2.imdecode(np.frombuffer(pictures.jpeg(0, 2048), np.uint8), 1) - upright.astype(int)).mean() < 5
    assert iou(np.array(pictures.plant_at(0, 0.27, 0.8)), np.array((0.15, 0.65, 0.35, 0.85))) > 0.85
    assert pictures.plant_at(0, 1, 0) is None


def test_folders_of_format_1_open_whole_and_a_newer_format_is_refused():
    shutil.copytree(ROOT / "tests/stored/label-1", "stored")
    texts = {path.stem: path.read_text() for path in Path("stored/out").glob("drawn*.txt")}
    for session in (opened("stored/photos", "stored/out", ()), opened("stored/photos", "stored/out", ())):
        assert session.project.classes.names == NAMES
        assert {path.stem: path.read_text() for path in Path("stored/out").glob("*/*.txt")} == texts
        assert [one["box"] for one in server.photo(session, number_of(session, "drawn_0.jpg"))["boxes"]] == [
            (0.5, 0.5, 0.9, 0.8)
        ]
        # drawn_3 was held out too, but its box was a model's.
        assert [name for name, split in splits(session).items() if split == "valid"] == ["drawn_6.jpg"]
    assert [len(part.photos) for part in Reader().train_and_valid(["stored/out"])] == [4, 1]
    assert sqlite3.connect("stored/out/.labelling/journal.sqlite").execute("PRAGMA user_version").fetchone() == (2,)
    write("stored/out/.labelling/state.json", json.dumps({"version": 3}))
    with pytest.raises(BindweedError, match="newer bindweed"):
        reopened(session)
