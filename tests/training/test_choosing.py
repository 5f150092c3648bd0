"""Which weights a run moves, and which it keeps."""

import threading

import numpy as np
import pytest
import torch

from bindweed_cli import load
from bindweed_cli.training import distributed, run
from bindweed_cli.training.settings import Settings
from bindweed_cli.training.train import train
from bindweed_cli.training.trainer import Trainer
from bindweed_cli.training.validation import has_fallen

pytestmark = pytest.mark.slow


@pytest.fixture
def after_each_step(monkeypatch):
    def call(action):
        learn = Trainer.learn
        monkeypatch.setattr(Trainer, "learn", lambda trainer, *given: (learn(trainer, *given), action(trainer))[0])

    return call


def test_the_first_two_layers_stop_learning_in_turn_and_the_others_go_on(drawn, after_each_step):
    dumps = []
    after_each_step(lambda trainer: dumps.append(trainer.recipe.module.dump_weights().convolutions))
    train(Settings((str(drawn[1]),), size=(64, 64), steps=10, init="none"), "run")
    history = [[np.append(dump[layer].kernel, dump[layer].norm) for layer in range(3)] for dump in dumps]
    last_changes = [
        max(step for step in range(1, 10) if (history[step][layer] != history[step - 1][layer]).any()) + 1
        for layer in range(3)
    ]
    assert last_changes == [2, 4, 10]


def test_a_model_that_is_spoilt_late_is_not_the_one_kept(bindweed, drawn, after_each_step, monkeypatch):
    def spoil(trainer):
        for tensor in trainer.recipe.averaged.stored() if trainer.step == 20 else ():
            tensor.copy_(torch.rand_like(tensor) / 100)

    monkeypatch.setattr(run, "_LEAST_STEPS_BETWEEN", 16)
    monkeypatch.setattr(run, "_STEPS_PER_VALID_PHOTO", 0)
    after_each_step(spoil)
    reports = []
    outcome = train(Settings((str(drawn[2]),), valid=str(drawn[1]), size=(128, 128), steps=20), "run", reports.append)
    assert [report.step for report in reports if report.scores] == [16, 20]
    assert reports[-1].scores.map < 0.1 < outcome.map
    assert outcome.step == 16
    assert bindweed.json("map", "--gt", drawn[1], "--model", "run")["map"] == pytest.approx(outcome.map, abs=1e-3)


@pytest.mark.parametrize(
    ("score", "earlier", "boxes", "fallen"),
    [(0.76, [0.8], 100, False), (0.74, [0.8, 0.76], 100, True), (0.76, [0.8], 2500, True), (0, [], 1, False)],
)
def test_a_fall_counts_only_beyond_the_noise_of_so_many_boxes(score, earlier, boxes, fallen):
    assert has_fallen(score, earlier, boxes) == fallen


def test_one_core_and_two_give_the_same_model(drawn, monkeypatch):
    models = []
    for cores in (1, 2):
        monkeypatch.setattr(distributed, "cores", lambda cores=cores: cores)
        models.append(train(Settings((str(drawn[1]),), size=(64, 64), steps=6), f"run{cores}").model.read_bytes())
    assert models[0] == models[1]


def test_a_report_can_stop_a_run_which_leaves_no_thread_and_no_lock(drawn):
    def stop(report):
        if report.step == 2:
            raise KeyboardInterrupt

    settings, threads = Settings((str(drawn[1]),), size=(64, 64), steps=3), threading.active_count()
    with pytest.raises(KeyboardInterrupt) as stopped:
        train(settings, "run", stop)
    assert (threading.active_count(), stopped.type) == (threads, KeyboardInterrupt)
    assert load(train(settings, "run").model).names == ("sugar_beet", "weed")
