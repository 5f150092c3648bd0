import os

import numpy as np
import pytest
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.darknet.architectures import write_backbone, write_cfg
from bindweed_cli.darknet.network import parse_network
from bindweed_cli.training.imagenet import REPOSITORY, resnet18_weights
from bindweed_cli.training.module import DarknetModule

NETWORK = parse_network(write_cfg("resnet18", 2, (128, 128)))


@pytest.fixture(scope="module")
def weights():
    try:
        return resnet18_weights(NETWORK)
    except BindweedError:
        if os.environ.get("CI"):
            raise
        pytest.skip("needs huggingface.co")


def test_the_backbone_equals_torchvisions_resnet(weights):
    reference = torchvision.models.resnet18().eval()
    reference.load_state_dict(load_file(hf_hub_download(REPOSITORY, "model.safetensors")))
    module = DarknetModule(NETWORK).eval()
    module.load_weights(weights)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    image = torch.rand(1, 3, 128, 128, generator=torch.manual_seed(0))
    with torch.no_grad():
        ours = module.layer_outputs(image)
        # Padding is black in Darknet and the mean colour in ImageNet, so only the first layer's rim may differ.
        stem = reference.relu(reference.bn1(reference.conv1((image - mean) / deviation)))
        torch.testing.assert_close(ours[0][..., 2:-2, 2:-2], stem[..., 2:-2, 2:-2], atol=1e-3, rtol=1e-3)
        deep = torch.nn.Sequential(*list(reference.children())[3:8])(ours[0])
    torch.testing.assert_close(ours[max(weights.convolutions) + 1], deep, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_it_trains_into_a_plain_darknet_model_and_fits_no_other_network(weights, bindweed, scenes):
    call = ("train", scenes, "--valid", scenes, "--steps", 1, "--size", 64)
    bindweed(*call, "--out", "run", "--arch", "resnet18")
    assert bindweed.json("map", "--gt", scenes, "--model", "run/best.cfg")["photos"] == 12
    assert "fit --arch resnet18" in bindweed.error(*call, "--out", "other", "--init", "imagenet")


@pytest.mark.slow
def test_the_two_stage_backbone_is_its_first_three_stages_and_stays_so(weights, bindweed, scenes):
    bindweed("twostage", "train", scenes, "--valid", scenes, "--out", "run", "--steps", 2, "--size", 64)
    cfg, stages = write_backbone("resnet18", (64, 64))
    whole = DarknetModule(NETWORK).eval()
    whole.load_weights(weights)
    trained = DarknetModule(parse_network(cfg.replace("batch_normalize=1", "")))
    with np.load("run/checkpoint.npz") as checkpoint:
        for index, tensor in enumerate(trained.stored()):
            tensor.copy_(torch.from_numpy(checkpoint[f"averaged/{index}"]))
    image = torch.rand(1, 3, 64, 64, generator=torch.manual_seed(0))
    with torch.no_grad():
        ours, expected = (module.layer_outputs(image)[stages[-1]] for module in (trained, whole))
    torch.testing.assert_close(ours, expected, atol=1e-3, rtol=1e-3)
