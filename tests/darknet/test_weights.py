from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import SMALL_CFG, photo, random_weights, write

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.darknet.network import parse_network, read_network
from bindweed_cli.darknet.weights import read_weights

NETWORK = parse_network(SMALL_CFG)
WHOLE = random_weights(NETWORK).to_bytes()


def test_recorded_weights_survive_byte_for_byte(shared):
    files = sorted((shared / "darknet").glob("*/*/*.weights"))
    assert len(files) == 14
    for path in files:
        assert read_weights(path, read_network(path.with_suffix(".cfg"))).to_bytes() == path.read_bytes()


@given(st.integers(0, 2**32 - 1), st.sampled_from([(0, 1, 0), (0, 2, 0), (0, 2, 5)]), st.integers(0, 99))
def test_any_weights_round_trip(seen, version, seed):
    data = replace(random_weights(NETWORK, seed), seen=seen, version=version).to_bytes()
    read = read_weights(write("a.weights", data), NETWORK)
    assert (read.seen, read.version, read.to_bytes()) == (seen, version, data)


@pytest.mark.parametrize("data", [WHOLE[: len(WHOLE) // 2], WHOLE + bytes(400), b"", b"abc"], ids=len)
def test_a_wrong_length_is_an_error_with_both_sizes(bindweed, data):
    write("a.weights", data)
    message = bindweed.error("detect", photo("a.jpg"), "--model", write("a.cfg", SMALL_CFG))
    assert f"has {len(data):,} bytes, but a.cfg needs {len(WHOLE):,}" in message
    assert not Path("predictions").exists()


def test_a_backbone_starts_training_but_cannot_detect():
    path = write("a.conv.2", random_weights(NETWORK).first(2).to_bytes())
    assert list(read_weights(path, NETWORK, backbone=True).convolutions) == [0]
    with pytest.raises(BindweedError, match="only the first layers"):
        read_weights(path, NETWORK)


def test_diverged_weights_are_refused():
    with pytest.raises(BindweedError, match="layer 2 holds impossible numbers"):
        read_weights(write("a.weights", WHOLE[:-4] + b"\0\0\xc0\x7f"), NETWORK)


def test_partial_equals_darknets(shared, bindweed):
    folder = shared / "darknet/tiny/v3-tiny"
    for _ in range(2):
        bindweed("partial", folder / "net.cfg", folder / "net.weights", "net.conv.7", 7)
    assert Path("net.conv.7").read_bytes() == (folder / "net.conv.7").read_bytes()
