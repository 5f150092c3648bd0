import numpy as np
import pytest

from bindweed_cli.darknet.network import read_network
from bindweed_cli.darknet.weights import read_weights
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.model.locating import bundled_folder
from bindweed_cli.training.module import DarknetModule
from bindweed_cli.training.recipes.quick.calibration import calibrate_cover, matching_shifts


@pytest.mark.parametrize("seed", range(5))
def test_shifted_logits_give_each_class_its_true_share(seed):
    rng = np.random.default_rng(seed)
    truth = rng.choice(3, 20_000, p=[0.75, 0.2, 0.05])
    logits = 3 * np.eye(3)[:, truth] + rng.normal(0, 1.5, (3, len(truth))) + rng.uniform(-1, 1, (3, 1))
    named = (logits + matching_shifts(logits, truth)[:, None]).argmax(axis=0)
    np.testing.assert_allclose(np.bincount(named), np.bincount(truth), rtol=0.02)


@pytest.mark.slow
def test_calibration_undoes_a_wrong_prior_for_weeds(scenes):
    network, store = read_network(bundled_folder() / "beet.cfg"), PhotoStore(Reader().load([scenes]), lambda size: size)
    gaps = []
    for wrong in (0, 1):
        module = DarknetModule(network)
        module.load_weights(read_weights(bundled_folder() / "beet.weights", network))
        bias = module.blocks[network.mask_layer].stored()[0].data
        bias[2] += wrong
        calibrate_cover(module, store)
        gaps.append(float(bias[2] - bias[0]))
    assert gaps[1] == pytest.approx(gaps[0], abs=0.2)
