import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import photo, write

from bindweed_cli.datasets.dataset import UNKNOWN, Annotations
from bindweed_cli.training.settings import Settings
from bindweed_cli.training.starting import start


def started(*datasets, **settings):
    return start(Settings(tuple(map(str, datasets)), size=(128, 128), steps=8, **settings), Path("run"))


def fed(run, monkeypatch):
    """Train, and return the sets that the run took on as it went."""
    calls, learn_from = [], run.trainer.family.learn_from
    monkeypatch.setattr(run.trainer.family, "learn_from", lambda *sets: (calls.append(sets), learn_from(*sets)))
    return list(run.steps()), calls


def labels_of(run, steps=6):
    rng = np.random.default_rng(0)
    return Annotations.merge([run.trainer.family.chunks(step, rng)[0].labels for step in range(steps)])


@pytest.fixture
def partly_labelled(drawn):
    shutil.copytree(drawn[0], "set")
    for labels in Path("set").glob("drawn_[123]?.txt"):
        labels.unlink()
    return "set"


def test_held_out_photos_are_scored_first_and_learned_afterwards(partly_labelled, monkeypatch):
    run = started(partly_labelled)
    assert (len(run.data.train.photos), len(run.data.valid.photos)) == (8, 2)
    reports, [(labelled, drafted)] = fed(run, monkeypatch)
    assert (len(labelled.photos), drafted) == (10, None)
    assert [report.step for report in reports if report.scores] == [4]
    assert (run.progress.best_map, run.progress.best_step) == (reports[3].scores.map, 8)


def test_unlabelled_photos_are_drafted_but_never_those_of_validation(partly_labelled, monkeypatch):
    write("set/broken.jpg", "not a photo")
    write("valid.txt", "".join(f"{Path('set').resolve()}/drawn_{index}.jpg\n" for index in (0, 1, 10, 11, 12)))
    _, [(_, drafted)] = fed(started(partly_labelled, valid="valid.txt", unlabelled=True), monkeypatch)
    names = {Path(one.path).stem for one in drafted.photos}
    assert len(names) > 20
    assert names <= {f"drawn_{index}" for index in range(13, 40)}


def test_borrowing_brings_a_class_that_the_set_lacks_and_no_synth_pastes_nothing(drawn):
    shutil.copytree(drawn[1], "beet")
    for labels in Path("beet").glob("drawn_*.txt"):
        labels.write_text("".join(line for line in labels.read_text().splitlines(True) if line[0] == "0"))
    settings = {"valid": str(drawn[2])}
    plain, pasted = (labels_of(started("beet", synth=synth, **settings)) for synth in (False, True))
    assert set(plain.classes) == set(pasted.classes) == {0}
    assert len(pasted) > 1.2 * len(plain)
    assert (labels_of(started("beet", borrow=(str(drawn[0]),), **settings)).classes == 1).mean() > 0.2


def test_a_crowd_is_neither_a_plant_nor_soil():
    photo("set/a.jpg", (128, 128))
    boxes = [{"bbox": [8, 8, 16, 16], "iscrowd": 0}, {"bbox": [48, 48, 70, 70], "iscrowd": 1}]
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 128, "height": 128}],
        "categories": [{"id": 1, "name": "dock"}],
        "annotations": [{"id": index, "image_id": 1, "category_id": 1, **box} for index, box in enumerate(boxes)],
    }
    write("set/labels.json", repr(coco).replace("'", '"'))
    run = started("set", valid="set", synth=False)
    assert labels_of(run).sizes.max() < 0.3
    assert (run.trainer.family.chunks(0, np.random.default_rng(0))[0].masks == UNKNOWN).mean() > 0.1
