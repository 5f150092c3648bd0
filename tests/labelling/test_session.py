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
from samples import ROOT, photo, write

from bindweed_cli import BindweedError, Boxes, load, read_photo
from bindweed_cli.core.boxes import iou
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.detect.sources import list_sources
from bindweed_cli.labelling import views
from bindweed_cli.labelling.decisions import NOT_A_PLANT, Plant, Sheet, boxes_in, plants_in
from bindweed_cli.labelling.pictures import Pictures, window_around
from bindweed_cli.labelling.progress import Progress
from bindweed_cli.labelling.project import Project
from bindweed_cli.labelling.questions import Drafts, Guesser, questions
from bindweed_cli.labelling.rounds import Lesson, Round, Teacher
from bindweed_cli.labelling.session import Answer, Session

NAMES = ("beet", "vine")
BOX = (0.1, 0.2, 0.3, 0.6)


def opened(photos, out="out", classes=NAMES):
    session = Session(Project(Path(photos), Path(out), classes))
    while session.copy_next():
        pass
    return session


def drafted(session):
    while session.drafter.draft_next():
        pass
    return session


def reopened(session):
    session.project.close()
    return opened(session.project.photos, session.project.out)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and "/." not in str(path)}


def accepted(plants):
    return [Answer(one["photo"], one["id"], one["box"], one["class_id"], one["is_draft"], True) for one in plants]


def test_only_finished_photos_and_the_users_own_boxes_reach_the_set(photos):
    before, session = files(photos), drafted(opened(photos))
    page = views.plants(session, session.drafter.to_name(), 200)["plants"]
    session.answer(accepted(one for one in page if one["photo"] == 0))
    assert session.project.sheets[0].stage == "named"
    assert list(files("out")) == [Path("out/classes.txt")]
    assert session.drafter.questions(2)
    session.answer([Answer(2, "mine", BOX, 1)], finish=2)
    dataset = Reader().load(["out"])
    assert (dataset.names, dataset.unlabelled, dataset.labels.classes.tolist()) == (NAMES, [], [1])
    np.testing.assert_allclose(dataset.labels.xyxy, [BOX])
    assert Path(dataset.photos[0].path).read_bytes() == before[Path(session.project.sources[2].path)]
    assert files(photos) == before


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_actions_undos_and_restarts_leaves_the_set_that_a_plain_list_of_states_gives(photos, seed):
    rng, session = random.Random(seed), opened(photos)
    states, undone = [({}, frozenset())], []
    for _ in range(60):
        (plants, done), number, action = states[-1], rng.randrange(3), rng.random()
        if action < 0.2:
            session.project.undo()
            undone += [states.pop()] if len(states) > 1 else []
        elif action < 0.3:
            session.project.redo()
            states += [undone.pop()] if undone else []
        elif action < 0.35:
            session, undone = reopened(session), []
        elif action < 0.45:
            session.reopen(number)
            states, undone = [*states, (plants, done - {number})], []
        else:
            name, left, class_id = rng.choice("abc"), rng.randrange(9) / 10, rng.choice([NOT_A_PLANT, 0, 1])
            finished = {number} if action > 0.8 else set()
            session.answer([Answer(number, name, (left, 0, left + 0.1, 1), class_id)], *finished)
            states, undone = [*states, (plants | {(number, name): (class_id, left + 0.05)}, done | finished)], []
        plants, done = states[-1]
        expected = {
            Path(session.project.sources[one].name).stem: sorted(
                f"{class_id} {x:.6f} 0.500000 0.100000 1.000000"
                for (owner, _), (class_id, x) in plants.items()
                if owner == one and class_id != NOT_A_PLANT
            )
            for one in done
        }
        assert {path.stem: sorted(path.read_text().splitlines()) for path in Path("out").glob("dr*.txt")} == expected
        assert {path.stem for path in Path("out").glob("*.jpg")} == set(expected)


def test_a_stale_page_accepts_nothing_over_another_tabs_decision(photos):
    session = opened(photos)
    session.answer([Answer(0, "first", BOX, 1, is_draft=True), Answer(2, "gone", BOX, NOT_A_PLANT, is_draft=True)])
    session.answer([], finish=3)
    nearly = (0.11, 0.2, 0.3, 0.6)
    session.answer([Answer(number, "a newer draft", nearly, 0, True, is_default=True) for number in (0, 2, 3)])
    assert [session.project.sheets[number].labels.classes.tolist() for number in (0, 2, 3)] == [[1], [], []]
    session.answer([Answer(0, "a newer draft", nearly, 0, True)])  # a key is a decision, about the same plant
    assert session.project.sheets[0].labels.classes.tolist() == [0]


def drafts_of(boxes, own_classes=(0, 1)):
    return Drafts((100, 100), boxes.with_columns(green=np.zeros(len(boxes))), boxes, Boxes.of(), own_classes, 1)


@pytest.mark.parametrize(
    ("plant", "asked"),
    [
        (Plant("named", (0.12, 0.2, 0.3, 0.6), 1, BOX), 0),
        (Plant("rejected", BOX, NOT_A_PLANT, BOX), 0),
        (Plant("moved away", (0.7, 0.7, 0.9, 0.9), 0, BOX), 0),
        (Plant("the whole plant of this leaf", (0, 0, 0.9, 0.9), 0, (0, 0, 0.9, 0.9)), 0),
        (Plant("another class's plant above it", (0, 0, 0.9, 0.9), 1, (0, 0, 0.9, 0.9)), 1),
        (Plant("elsewhere", (0.7, 0.7, 0.9, 0.9), 0, (0.7, 0.7, 0.9, 0.9)), 1),
    ],
)
def test_a_draft_is_not_asked_about_where_the_user_has_decided(plant, asked):
    assert len(questions(drafts_of(Boxes.of([BOX], [0], [0.9])), Sheet().changed([plant]))) == asked


def test_before_any_training_guesses_follow_the_answers_to_similar_drafts():
    small, large = ([(x, y, x + side, y + side) for x in (0, 0.25, 0.5, 0.75)] for y, side in ((0, 0.02), (0.5, 0.2)))
    drafts = drafts_of(Boxes.of(small + large, [1] * 8, [0.8] * 8), own_classes=())
    sheet = Sheet().changed(Plant(str(box), box, 2 if box in small else 0, box) for box in small[1:] + large[1:])
    assert list(map(Guesser([], 3), questions(drafts, sheet))) == [1, 1]
    assert list(map(Guesser([(drafts, sheet)], 3), questions(drafts, sheet))) == [2, 0]


def test_a_label_that_the_model_names_otherwise_is_asked_about_and_kept_by_default():
    sheet = Sheet.of_earlier(plants_in(Boxes.of([BOX, (0.5, 0.5, 0.9, 0.9)], [0, 0])))
    (question,) = questions(drafts_of(Boxes.of(sheet.labels.xyxy, [1, 0], [0.9, 0.9])), sheet)
    assert (question.box, question.guess, question.looks_like) == (BOX, 0, 1)


def test_a_labelled_set_is_copied_whole_and_its_missing_labels_come_first(scenes):
    shutil.copytree(scenes, "set")
    removed = {}
    for path in sorted(Path("set").glob("*.txt"))[:4]:
        first, *others = path.read_text().splitlines()
        removed[f"{path.stem}.jpg"] = np.array(first.split()[1:3], float)
        write(path, "\n".join(others))
    before, session = files("set"), drafted(opened("set", classes=()))
    earlier, copy = Reader().load(["set"]), Reader().load(["out"])
    assert (copy.names, copy.labels.classes.tolist()) == (earlier.names, earlier.labels.classes.tolist())
    np.testing.assert_allclose(copy.labels.xyxy, earlier.labels.xyxy, atol=2e-6)
    missing = [one for one in views.plants(session, session.drafter.to_check(), 99)["plants"] if one["is_draft"]][:4]
    centres = {session.project.sources[one["photo"]].name: np.reshape(one["box"], (2, 2)).mean(0) for one in missing}
    assert centres.keys() == removed.keys()
    assert all(np.abs(centres[name] - removed[name]).max() < 0.05 for name in removed)
    session.answer(accepted(missing))
    assert (len(Reader().load(["out"]).labels), files("set")) == (len(earlier.labels) + 4, before)


def test_a_photo_that_was_worked_on_keeps_its_earlier_labels_whatever_becomes_of_their_file():
    photo("set/a.jpg", label="0 .5 .5 .2 .2"), photo("set/b.jpg", label="0 .5 .5 .2 .2")
    session = opened("set")
    session.answer([Answer([one.name for one in session.project.sources].index("a.jpg"), "new", BOX, 1)])
    write("set/a.txt"), write("set/b.txt")
    reopened(session)
    assert (Reader().load(["out/a.jpg"]).labels.classes.tolist(), Path("out/b.txt").read_text()) == ([0, 1], "")


def test_a_sets_own_validation_photos_stay_apart_and_are_never_trained_on():
    for name in ("train/a", "train/b", "train/c", "valid/a"):
        photo(f"set/{name}.jpg", label="0 .5 .5 .2 .2")
    session = opened("set", classes=("beet",))
    taught = {session.project.sources[number].name for number in Lesson(session.project, {}).sheets}
    assert taught == {"train/a.jpg", "train/b.jpg", "train/c.jpg"}
    assert [Path(one.path).parts[-2:] for one in Reader().load(["out"], "valid").photos] == [("valid", "a.jpg")]


def test_a_sets_unlabelled_photos_are_offered_too(caplog):
    photo("set/train/a.jpg", label="0 .5 .5 .2 .2"), photo("set/train/b.jpg"), photo("set/test/c.jpg")
    assert sorted(sheet.stage for sheet in opened("set").project.sheets) == ["earlier", "new", "new"]
    assert "Left out" not in caplog.text


def test_a_folder_that_happens_to_be_called_test_hides_no_photos():
    photo("in/monday/a.jpg"), photo("in/Test/a.jpg")
    session = opened("in")
    session.answer([], finish=0), session.answer([], finish=1)
    assert len(Reader().load(["out"]).photos) == 2


def test_a_models_boxes_are_not_taken_for_labels(bindweed, photos):
    bindweed("prelabel", photos, "--out", "picked", "--count", 3)
    corrected = write(min(Path("picked/photos").glob("drawn*.txt")), "1 .5 .5 .1 .1\n")
    write(max(Path("picked/photos").glob("drawn*.txt")), "1 .5 .5 .1 .1 0.9\n")
    opened("picked/photos", classes=())
    assert [path.name for path in Path("out").glob("drawn*.txt")] == [corrected.name]


def test_every_photo_gets_labels_of_its_own_whatever_its_name():
    names = ["a.jpg", "a.png", "A.JPG", "classes.jpg", "day 2/a.jpg", "test/b.jpg", os.fsdecode(b"s\xfcd\n.jpg")]
    for number, name in enumerate(names):
        photo("one.jpg", size=(60 + number, 40), format="PNG" if name.endswith("png") else "JPEG")
        write(Path("in", name), Path("one.jpg").read_bytes())
    session = opened("in", "in/out")
    for number, source in enumerate(session.project.sources):
        session.answer([Answer(number, "a", (0, 0, 1, PIL.Image.open(source.path).width / 100), 0)], finish=number)
    assert len(reopened(session).project.sources) == len(names)
    assert len(list_sources(["in"])) == len(names)  # other commands do not take the copies for more photos
    dataset = Reader().load(["in/out"])
    assert (len(dataset.photos), dataset.names) == (len(names), NAMES)
    np.testing.assert_allclose(dataset.labels.xyxy[:, 3] * 100, dataset.pixel_sizes()[:, 0], atol=1e-3)


def test_another_cards_photo_of_the_same_name_takes_nothing_from_the_first():
    photo("monday/IMG_1.jpg"), photo("friday/IMG_1.jpg", size=(90, 40))
    monday = opened("monday")
    monday.answer([Answer(0, "a", BOX, 0)], finish=0)
    monday.project.close()
    friday = opened("friday")
    assert not friday.project.sheets[0].plants
    friday.answer([Answer(0, "a", BOX, 1)], finish=0)
    dataset = Reader().load(["out"])
    assert sorted(zip(dataset.pixel_sizes()[:, 0], dataset.labels.classes, strict=True)) == [(60, 0), (90, 1)]


def test_labels_edited_elsewhere_are_kept_and_the_advice_works(photos):
    session = opened(photos, "my set")
    session.answer([Answer(0, "a", BOX, 0)], finish=0)
    edited = write(next(Path("my set").glob("drawn*.txt")), "1 .5 .5 .1 .1\n")
    for action in (session.project.undo, lambda: session.reopen(0), lambda: reopened(session)):
        with pytest.raises(BindweedError, match="changed by another program") as error:
            action()
    _, _, source, _, out = shlex.split(str(error.value).rpartition(": ")[2])
    opened(source, out)
    assert edited.read_text() == "1 .5 .5 .1 .1\n"
    assert Reader().load([out]).labels.classes.tolist() == [1]


def test_folders_that_would_mix_work_are_refused(bindweed, photos, scenes):
    write("other/notes.txt", "mine")
    shutil.copytree(scenes, "set")
    Path("empty").mkdir()
    holder = opened(photos)
    for source, out, message in [
        (photos, "other", "holds other work"),
        (photos, photos, "never changed"),
        ("set", "set/out", "inside the set"),
        ("empty", "new", "no photos"),
        (photos, "out", "Another `bindweed label` has out open"),
    ]:
        assert message in bindweed.error("label", source, "--out", out)
    holder.project.close()
    assert "other classes" in bindweed.error("label", "set", "--out", "out")


def test_classes_can_be_renamed_and_added_but_used_ones_stay(photos):
    session = opened(photos)
    session.answer([Answer(0, "a", BOX, 1)], finish=0)
    session.project.name_classes(["beet", "bindweed", "spare"])
    session.project.name_classes(["beet", "bindweed"])
    for names in (["beet"], ["beet", "Beet"], ["beet", " ", "c"]):
        with pytest.raises(BindweedError):
            session.project.name_classes(names)
    assert reopened(session).project.names == Reader().load(["out"]).names == ("beet", "bindweed")


def test_the_score_is_maps_own_on_held_out_ground_that_was_never_trained_on(bindweed, photos, scenes):
    session = opened(photos)
    project, truth = session.project, Reader().load([scenes])
    by_name = {Path(one.path).name: truth.labels.of_photo(index) for index, one in enumerate(truth.photos)}
    for number, source in enumerate(project.sources):
        labels = by_name[source.name.replace(" é", "_")]
        rows = zip(boxes_in(labels), labels.classes.tolist(), strict=True)
        session.answer([Answer(number, str(box), box, class_id) for box, class_id in rows], finish=number)
    copied, *clean = [source for source in project.sources if source.is_held_out]
    taught = [project.sources[number] for number in Lesson(project, {}).sheets]
    assert (len(clean), len(taught)) == (2, 9)
    PIL.Image.open(taught[0].path).crop((12, 0, 288, 192)).save(copied.path)
    model = write(project.work_folder / "round/best.onnx", (ROOT / "weights/beet.onnx").read_bytes())
    session.teacher.rounds.append(Round(1, "round", 40, 9, 0, frozenset(source.key for source in taught)))
    assert session.examiner.examine() and not session.examiner.examine()
    listing = write("held.txt", "".join(f"out/{source.name}\n" for source in clean))
    names = write("two.names", (ROOT / "weights/beet.names").read_text())
    expected = bindweed.json("map", "--gt", listing, "--names", names, "--model", model)["map"]
    progress = session.examiner.progress
    assert (progress.photos, progress.overlapping) == (2, 1)
    assert progress.curve == ((40, pytest.approx(expected)),) and expected > 0


def test_a_round_takes_only_the_users_boxes_as_plants_and_no_unlabelled_green_as_soil(photos, monkeypatch):
    session, sets = drafted(opened(photos)), []
    missed, *others = views.photo(session, 0)["boxes"]
    session.answer([Answer(0, one["id"], one["box"], 1) for one in others])
    session.answer([Answer(0, one.id, one.box, NOT_A_PLANT) for one in session.drafter.questions(0)])
    session.answer([Answer(2, "a", BOX, 0)], finish=2)

    def train(teacher, arguments):
        sets.append(Reader().load(arguments[:1]))
        raise BindweedError("seen")

    monkeypatch.setattr(Teacher, "_train", train)
    with pytest.raises(BindweedError, match="seen"):
        session.teach()
    assert len(sets[0].photos) == 2
    named, finished = (sets[0].labels.of_photo(index) for index in range(2))
    np.testing.assert_allclose(named[~named.crowd].xyxy, [one["box"] for one in others], atol=1e-5)
    assert iou(named[named.crowd].xyxy, np.array(missed["box"])).max() > 0.99
    assert finished.crowd.tolist() == [False]


def test_a_users_own_model_makes_the_first_drafts_and_is_trained_on(photos):
    pytest.importorskip("torch")
    cfg = write("mine.cfg", (ROOT / "weights/beet.cfg").read_text().replace("=512", "=288"))
    shutil.copy(ROOT / "weights/beet.weights", "mine.weights")
    write("mine.names", "vine\nbeet\n")
    session = drafted(Session(Project(photos, Path("out"), NAMES), str(cfg), steps=2))
    found, drafts = load(cfg)(read_photo(session.project.sources[0].path))[0], views.photo(session, 0)["boxes"]
    (draft,) = (one for one in drafts if iou(np.array(one["box"]), found.xyxy[0]) > 0.9)
    assert draft["class_id"] == 1 - found.classes[0]  # matched by name
    session.answer([Answer(0, one["id"], one["box"], one["class_id"]) for one in drafts], finish=0)
    session.teach()
    assert (load("out/model").names, load("out/model").record.size) == (NAMES, (288, 288))
    trained = load("out/model")(read_photo(session.project.sources[0].path), 0.05)
    assert trained.classes[iou(trained.xyxy, found.xyxy[0]).argmax()] == draft["class_id"]


def test_a_round_is_due_for_new_labels_and_a_failed_one_leaves_the_last_model(photos):
    session = opened(photos)
    teacher, plants = session.teacher, [Answer(0, str(number), BOX, 0) for number in range(8)]
    session.answer(plants[1:], finish=0)
    assert not teacher.has_more_to_learn(Lesson(session.project, {}))
    session.answer(plants[:1])
    lesson = Lesson(session.project, {})
    assert teacher.has_more_to_learn(lesson)
    model = write(session.project.work_folder / "round-1/best.onnx", "a model")
    teacher.rounds.append(Round(1, "round-1", 8, 1, lesson.checksum, frozenset()))
    assert not teacher.has_more_to_learn(lesson)
    session.answer([Answer(0, "0", BOX, 1)])
    assert teacher.has_more_to_learn(Lesson(session.project, {}))
    teacher.stop()
    with pytest.raises(BindweedError, match="killed"):
        session.teach()
    assert (list(session.project.work_folder.glob("round-*/*")), teacher.progress) == ([model], None)


@pytest.mark.parametrize(
    ("photos", "curve", "trend"),
    [
        (5, ((50, 0.4), (100, 0.5)), "rising"),
        (5, ((20, 0.1), (50, 0.5), (100, 0.51)), "level"),
        (5, ((90, 0.1), (100, 0.5)), "unknown"),
        (4, ((50, 0.4), (100, 0.5)), "unknown"),
    ],
)
def test_the_trend_needs_enough_photos_and_a_real_growth_in_labels(photos, curve, trend):
    assert Progress(photos, 30, 0, curve).trend == trend


def test_a_turned_photo_is_upright_whole_close_up_and_under_a_click():
    upright = np.full((600, 400, 3), (110, 90, 70), np.uint8)
    cv2.ellipse(upright, (100, 450), (40, 60), 0, 0, 360, (60, 150, 50), -1)
    exif, plant = PIL.Image.Exif(), (0.15, 0.65, 0.35, 0.85)
    exif[0x0112] = 6
    PIL.Image.fromarray(np.rot90(upright)).save("a.jpg", exif=exif)
    pictures, nothing = Pictures(), Drafts((400, 600), Boxes.of(), Boxes.of(), Boxes.of(), (), 0)
    whole, close_up = (
        cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
        for data in (pictures.whole("a.jpg", 2048), pictures.close_up("a.jpg", plant))
    )
    assert np.abs(whole[..., ::-1] - upright.astype(int)).mean() < 2
    assert close_up[len(close_up) // 2, len(close_up) // 2, 1] > 140 > close_up[0, 0, 1]
    assert iou(np.array(pictures.plant_at("a.jpg", 0.27, 0.8, nothing, Sheet())), np.array(plant)) > 0.85
    left, top, right, bottom = pictures.plant_at("a.jpg", 1, 0, nothing, Sheet())  # on bare soil, in a corner
    assert 0.9 < left < right == 1 and 0 == top < bottom < 0.1


def test_a_close_up_is_square_and_holds_its_whole_box():
    rng = np.random.default_rng(0)
    for _ in range(200):
        size, box = tuple(rng.integers(20, 7000, 2).tolist()), np.sort(rng.random((2, 2)), axis=0).ravel()
        window = np.array(window_around(tuple(box), size))
        assert ((box - window) * (1, 1, -1, -1) > -1e-9).all()
        assert np.ptp((window[2:] - window[:2]) * size) < 1e-6


def test_an_unreadable_photo_is_named_and_never_called_done():
    write("in/broken.jpg", "text")
    session = drafted(opened("in"))
    assert "broken.jpg" in views.photo(session, 0)["failure"]
    with pytest.raises(BindweedError, match=r"broken\.jpg"):
        session.answer([], finish=0)


def test_a_stored_journal_opens_whole_and_a_newer_one_is_refused():
    shutil.copytree(ROOT / "tests/stored/label-1", "stored")
    session = opened("stored/photos", "stored/out")
    (sheet,) = session.project.sheets
    assert (session.project.names, sheet.stage, len(sheet.plants)) == (NAMES, "done", 2)
    assert (boxes_in(sheet.labels), sheet.labels.classes.tolist()) == ([BOX], [1])
    assert session.teacher.rounds[0].seen == {session.project.sources[0].key}
    assert session.project.undo().title == "finishing the photo"
    session.project.close()
    database = sqlite3.connect("stored/out/.labelling/journal.sqlite")
    database.execute("PRAGMA user_version = 2")
    database.close()
    with pytest.raises(BindweedError, match="newer bindweed"):
        reopened(session)
