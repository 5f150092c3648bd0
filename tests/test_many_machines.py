"""Ray and torchrun open ports, so both run in a network namespace that has nothing but loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from samples import ROOT, SMALL_CFG, write

from bindweed_cli import read_photo


@pytest.fixture
def isolated():
    prefix = ["unshare", "--map-root-user", "--net"]
    if (
        not (shutil.which("unshare") and shutil.which("ip"))
        or subprocess.run([*prefix, "true"], capture_output=True).returncode
    ):
        assert not os.environ.get("CI"), "CI must be able to make a network namespace"
        pytest.skip("needs Linux's unshare and ip, and the right to make a network namespace")

    def run(*call):
        settings = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", *map(str, call)]
        result = subprocess.run(
            prefix + with_loopback, capture_output=True, text=True, env=os.environ | settings, timeout=300
        )
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}


@pytest.mark.slow
def test_two_ray_nodes_give_the_local_result_though_a_worker_is_killed(isolated, bindweed, scenes):
    shutil.copytree(scenes, "photos")
    strip = np.hstack([read_photo(path) for path in sorted(scenes.glob("*.jpg"))] * 3)[..., ::-1].transpose(2, 0, 1)
    with rasterio.open(
        "field.tif",
        "w",
        "GTiff",
        *strip.shape[:0:-1],
        3,
        "EPSG:32631",
        Affine(0.0013, 0, 5e5, 0, -0.0013, 5e6),
        "uint8",
    ) as file:
        file.write(strip)
    isolated(
        sys.executable,
        ROOT / "tests/ray_cluster.py",
        "detect photos --out far",
        "survey field.tif --model beet-int8 --out far_survey",
    )
    (
        bindweed("detect", "photos", "--out", "near"),
        bindweed("survey", "field.tif", "--model", "beet-int8", "--out", "near_survey"),
    )
    assert Path("killed").exists()
    assert len({name.split()[0] for name in os.listdir("nodes")}) == 2
    assert len(contents("far")) == 26  # a picture and labels for each photo, the names and the record
    assert contents("far") == contents("near")
    assert contents("far_survey") == contents("near_survey")


@pytest.mark.slow
def test_two_training_processes_share_one_model(isolated, bindweed, scenes):
    call = ("train", scenes, "--valid", scenes, "--model", write("a.cfg", SMALL_CFG), "--steps", 60)
    launch = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        29511,
        "-m",
        "bindweed_cli",
    )
    assert json.loads(isolated(*launch, *call, "--out", "two", "--json"))["step"] == 60
    bindweed(*call, "--out", "one")
    one, two = (json.loads(str(np.load(f"{folder}/checkpoint.npz")["facts"])) for folder in ("one", "two"))
    assert two["seen"] == 2 * one["seen"]
    losses = [[row[2] for row in facts["progress"]["log"]] for facts in (one, two)]
    assert losses[1] != losses[0]
    assert losses[1] == pytest.approx(losses[0], rel=0.15)
