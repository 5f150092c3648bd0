from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from samples import assert_same_rows, table
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import box_iou

from bindweed_cli import Boxes, Detector, read_photo
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.evaluation.box_classifier import BoxClassifier
from bindweed_cli.model.suppression import best_class_only
from bindweed_cli.synth.scene import Scene
from bindweed_cli.training.batches import Batch
from bindweed_cli.training.recipes.twostage.design import design_for
from bindweed_cli.training.recipes.twostage.elm_stage import add_elm
from bindweed_cli.training.recipes.twostage.graph import to_onnx
from bindweed_cli.training.recipes.twostage.rcnn import Fusion, MultiscaleRcnn
from bindweed_cli.training.settings import Settings
from bindweed_cli.twostage.kernel_elm import ElmSettings
from bindweed_cli.twostage.wiener import wiener

pytestmark = pytest.mark.slow
NAMES = ("beet", "weed", "thistle")


def untrained(scenes, backbone="paper", scales=3, window=1, side=288):
    torch.manual_seed(0)
    settings = Settings((), backbone=backbone, size=(side, side), scales=scales, wiener=window)
    design = design_for(Reader().load([scenes]), settings)
    module = MultiscaleRcnn(design, len(NAMES)).eval()
    for kernel in (one for one in module.parameters() if one.ndim > 1):  # lively enough that no two scores tie
        torch.nn.init.kaiming_normal_(kernel)
    module.rpn.head.bbox_pred.weight.data *= 0.1
    return SimpleNamespace(module=module, to_onnx=lambda: to_onnx(module, replace(design.record(NAMES), min_zoom=1)))


@pytest.mark.parametrize(("backbone", "scales", "window"), [("paper", 3, 3), ("resnet18", 3, 1), ("resnet18", 1, 1)])
@torch.no_grad()
def test_the_export_finds_what_torchvisions_parts_find(scenes, backbone, scales, window):
    model, image = untrained(scenes, backbone, scales, window), read_photo(scenes / "drawn_0.jpg")
    rpn, heads, size = model.module.rpn, model.module.roi_heads, image.shape[:2]
    rpn.head.cls_logits.bias.fill_(0)
    rpn._pre_nms_top_n, rpn._post_nms_top_n = {"testing": 10**6}, {"testing": 1 + size[0] * size[1] // 512}
    pixels = torch.tensor(wiener(image, window)[..., ::-1].copy()).permute(2, 0, 1)[None] / 255
    fused, *stages = model.module(pixels)
    seen, keep = [], rpn.filter_proposals
    rpn.filter_proposals = lambda *given: seen.append(keep(*given)) or seen[0]
    proposals, _ = rpn(ImageList(pixels, [size]), {"fused": fused})
    logits, deltas = heads.box_predictor(heads.box_head(heads.box_roi_pool(stages, proposals, [size])))
    corners = heads.box_coder.decode(deltas, proposals)[:, 1:] / torch.tensor(size[::-1] * 2)
    scores = logits.softmax(1)[:, 1:] * seen[0][1][0][:, None].sqrt()
    votes = (box_iou(corners[:, 0], corners[:, 0]) > 0.5) * scores.sum(1)
    corners = (votes @ corners[:, 0] / votes.sum(1, keepdim=True)).repeat_interleave(3, 0)
    expected = best_class_only(
        Boxes.of(corners, np.tile(range(3), len(scores)), scores.flatten()).clipped(), None, 0.45
    )
    assert len(expected) > 33
    assert_same_rows(table(Detector(model.to_onnx(), "model", "cpu")(image, 0)), table(expected), 1e-3)


def test_a_dense_photo_is_not_cut_at_a_hundred_boxes(scenes):
    model = untrained(scenes, side=864)
    model.module.rpn.head.cls_logits.bias.data.fill_(0)
    found = Detector(model.to_onnx(), "model", "cpu")(read_photo(scenes / "drawn_0.jpg"), 0)
    assert len(found) > 200


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (192, 288)])
def test_bare_ground_of_any_size_gives_no_boxes(scenes, size):
    model = untrained(scenes)
    model.module.rpn.head.cls_logits.bias.data.fill_(-30)
    assert not len(Detector(model.to_onnx(), "model", "cpu")(np.zeros((*size, 3), np.uint8)))


def test_no_stage_drowns_another_and_gamma_learns():
    fusion, stages = Fusion([4, 8]), [torch.rand(2, count, 5, 5, generator=torch.manual_seed(0)) for count in (4, 8)]
    torch.testing.assert_close(fusion([1000 * stages[0], stages[1]]), fusion(stages), atol=1e-4, rtol=0)
    fusion(stages).sum().backward()
    assert fusion.gamma.grad.abs().min() > 0


def test_crops_without_plants_train_too(scenes):
    module = untrained(scenes).module.train()
    batch = Batch.of([Scene(read_photo(scenes / "drawn_0.jpg"), Boxes.of())] * 2, 3)
    loss = module.loss(module(torch.tensor(batch.pixels).permute(0, 3, 1, 2) / 255), batch)
    assert 0 < loss < np.inf


def test_the_elm_in_the_graph_answers_as_the_estimator_does_and_can_be_replaced(scenes):
    model, dataset = onnx.load_from_string(untrained(scenes).to_onnx()), Reader().load([scenes])
    before = BoxClassifier(model.SerializeToString(), "model").examine(dataset)
    np.testing.assert_allclose(before.classes.sum(axis=1), 1, atol=1e-5)
    sizes = []
    for classes in (dataset.labels.classes, 2 - 2 * dataset.labels.classes):  # each lacks one of the three
        elm = ElmSettings(balance=0.5).fitted(before.features, classes)
        add_elm(model, elm, 3)
        onnx.checker.check_model(model, full_check=True)
        after = BoxClassifier(model.SerializeToString(), "model").examine(dataset)
        outputs, (first, second) = elm.outputs(before.features), np.unique(classes)
        assert set(outputs.argmax(axis=1)) == set(classes)
        assert (after.classes.argmax(axis=1) == outputs.argmax(axis=1)).all()
        logits = np.log(after.classes[:, first] / after.classes[:, second])
        np.testing.assert_allclose(logits, 8 * (outputs[:, first] - outputs[:, second]), atol=0.01)
        sizes.append(model.ByteSize())
    assert sizes[0] == sizes[1]
