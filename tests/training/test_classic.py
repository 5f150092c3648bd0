import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import SMALL_CFG, random_weights, write

from bindweed_cli.core.boxes import Boxes, corners_from_centres
from bindweed_cli.darknet.cfg import parse_sections
from bindweed_cli.darknet.network import parse_network, read_network
from bindweed_cli.darknet.weights import read_weights
from bindweed_cli.datasets.dataset import Annotations
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.model.record import Record
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.distributed import World
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.recipes.classic.loss import LossSettings, head_deltas
from bindweed_cli.training.recipes.classic.rates import rate_schedule
from bindweed_cli.training.recipes.classic.recipe import Classic, ignored_keys
from bindweed_cli.training.trainer import Trainer

pytestmark = pytest.mark.slow


def test_deltas_and_costs_are_darknets(shared):
    network, recorded = (
        read_network(shared / "darknet/training/loss.cfg"),
        np.load(shared / "darknet/training/loss.npz"),
    )
    truth = recorded["truth"].astype(np.float64)
    batch = Batch(
        np.zeros((1, 64, 96, 3)), Annotations.gather([Boxes.of(corners_from_centres(truth[:, 1:]), truth[:, 0])])
    )
    for index, head in network.heads.items():
        logits = torch.from_numpy(recorded[f"head_input_{index}"]).reshape(1, *head.shape)
        deltas = head_deltas(logits, head, LossSettings(network.sections[index]), batch).numpy()
        np.testing.assert_allclose(deltas.ravel(), recorded[f"delta_{index}"].ravel(), atol=1e-5)
        assert (deltas**2).sum() == pytest.approx(recorded[f"cost_{index}"].item(), rel=1e-4)


def test_rates_are_darknets(shared):
    for run in json.loads((shared / "darknet/training/learning-rates.json").read_text()):
        rate = rate_schedule(
            parse_sections("\n".join(f"{key}={value}" for key, value in run["net"].items()), "", "net")[0]
        )
        assert [rate(iteration) for iteration in run["iterations"]] == pytest.approx(run["rates"], rel=1e-4)


@pytest.fixture
def data(scenes):
    write("train.txt", "".join(f"{path}\n" for path in sorted(scenes.glob("*.jpg"))))
    return write("obj.data", f"classes=2\ntrain=train.txt\nvalid=train.txt\nnames={scenes}/obj.names\nbackup=backup/\n")


@pytest.mark.parametrize(
    ("net", "head"),
    [
        ("", ""),
        ("mosaic=1\nhue=.1\nexposure=1.5\nsaturation=1.5\nadam=1", "iou_loss=ciou\nscale_x_y=1.05\nrandom=1"),
        ("letter_box=1", "iou_loss=giou\niou_thresh=.2\nresize=1.5"),
    ],
)
def test_detector_train_learns_and_writes_darknets_files(bindweed, data, net, head):
    cfg = write(
        "net.v2.cfg",
        SMALL_CFG.replace("max_batches=6", f"max_batches=120\nlearning_rate=0.01\nburn_in=5\nblur=1\n{net}") + head,
    )
    result = bindweed("detector", "train", data, cfg, "-map", "-dont_show")
    assert "ignored: blur." in result.stderr
    log = re.findall(
        r"^ (\d+): ([\d.]+), [\d.]+ avg loss, ([\d.]+) rate, [\d.]+ seconds, (\d+) images, [\d.]+ hours left$",
        result.stdout,
        re.M,
    )
    assert (log[-1][0], log[-1][2:]) == ("120", ("0.010000", "960"))
    losses = np.array([float(row[1]) for row in log])
    assert losses[-20:].mean() < 0.9 * losses[:5].mean()
    # One layer cannot find much, but it must find far more than chance does.
    untrained = write("chance.weights", random_weights(read_network(cfg)).to_bytes())
    by_chance, learned = (
        float(re.findall(r"mean average precision \(mAP@0.50\) = ([\d.]+)", run.stdout)[-1])
        for run in (bindweed("detector", "map", data, cfg, untrained), result)
    )
    assert learned > max(0.05, 5 * by_chance)
    assert {path.name for path in Path("backup").iterdir()} == {
        f"net_{ending}.weights" for ending in ("best", "last", "final")
    }
    assert read_weights("backup/net_final.weights", read_network(cfg)).seen == 960


def test_training_carries_on_from_the_seen_count_and_finished_weights_train_again(bindweed, data):
    bindweed("detector", "train", data, write("net.cfg", SMALL_CFG))
    longer = write("longer.cfg", SMALL_CFG.replace("max_batches=6", "max_batches=8"))
    for cfg, flags, first in ((longer, (), 7), (longer, ("-clear",), 1), ("net.cfg", (), 1)):
        assert bindweed("detector", "train", data, cfg, "backup/net_final.weights", *flags).stdout.startswith(
            f" {first}: "
        )


def test_stopbackward_freezes_a_backbone(bindweed, data):
    network = parse_network(text := SMALL_CFG.replace("size=4", "size=4\nstopbackward=1"))
    backbone = random_weights(network).first(2).to_bytes()
    bindweed("detector", "train", data, write("net.cfg", text), write("net.conv.2", backbone))
    assert read_weights("backup/net_final.weights", network).first(2).to_bytes() == backbone


def test_a_larger_stopbackward_frees_the_backbone_at_that_iteration(bindweed, data):
    text = SMALL_CFG.replace("size=4", "size=4\nstopbackward=7")
    network = parse_network(text)
    backbone = write("net.conv.2", random_weights(network).first(2).to_bytes())
    for last, is_frozen in ((6, True), (7, False)):
        cfg = write("net.cfg", text.replace("max_batches=6", f"max_batches={last}"))
        bindweed("detector", "train", data, cfg, backbone)
        trained = read_weights("backup/net_final.weights", network).first(2).to_bytes()
        assert (trained == Path(backbone).read_bytes()) == is_frozen


@pytest.mark.parametrize("name", ["yolov3-tiny", "yolov4-tiny"])
def test_stock_cfgs_have_no_ignored_keys(shared, scenes, name):
    network = parse_network((shared / f"darknet/cfgs/{name}.cfg").read_text().replace("\nbatch=1\n", "\nbatch=2\n"))
    Trainer(Classic(DarknetModule(network), Record.of(network, ())), Reader().load([scenes]), World("cpu"), 0)
    assert ignored_keys(network) == []


def test_gaussian_heads_are_not_trained(bindweed, data):
    text = SMALL_CFG.replace("[yolo]", "[Gaussian_yolo]").replace("filters=21", "filters=33")
    assert "filters=21" in bindweed.error("detector", "train", data, write("net.cfg", text))


def test_divergence_stops_with_a_message(bindweed, data):
    cfg = write("net.cfg", SMALL_CFG.replace("max_batches=6", "max_batches=50\nlearning_rate=1e30"))
    assert "diverged" in bindweed.error("detector", "train", data, cfg)
    assert not list(Path("backup").iterdir())
