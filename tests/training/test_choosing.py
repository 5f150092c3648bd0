"""Which weights a run moves, and which it keeps."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from bindweed_cli.training import folder_run
from bindweed_cli.training.settings import Settings
from bindweed_cli.training.starting import start


def started(drawn, steps):
    return start(Settings((str(drawn[0]),), valid=str(drawn[1]), size=(64, 64), steps=steps), Path("run"))


def test_the_first_two_layers_stop_learning_in_turn_and_the_others_go_on(drawn):
    run, history = started(drawn, 10), []
    for _ in run.steps():
        weights = run.trainer.family.module.dump_weights().convolutions
        history.append([np.append(weights[layer].kernel, weights[layer].norm) for layer in range(3)])
    last_changes = [
        max(step for step in range(1, 10) if (history[step][layer] != history[step - 1][layer]).any()) + 1
        for layer in range(3)
    ]
    assert last_changes == [2, 4, 10]


@pytest.mark.parametrize(("falls", "kept"), [((0, 0.5, 0.9), 3), ((0, 0.6, 1.2), 2), ((0, 2, 0.5), 3), ((0, 2, 2), 1)])
def test_a_later_model_is_kept_unless_it_is_worse_than_the_peak_by_more_than_noise(drawn, monkeypatch, falls, kept):
    run = started(drawn, 3)
    noise = 0.5 / len(run.data.valid.labels) ** 0.5
    maps = iter(0.8 - noise * np.array(falls))
    monkeypatch.setattr(folder_run, "_LEAST_STEPS_BETWEEN", 1)
    monkeypatch.setattr(folder_run, "working_threshold", lambda scores: 0.25)
    monkeypatch.setattr(folder_run, "score_model", lambda *_: SimpleNamespace(map=float(next(maps))))
    list(run.steps())
    assert (run.progress.best_step, run.progress.best_map) == (kept, pytest.approx(0.8 - noise * falls[kept - 1]))
