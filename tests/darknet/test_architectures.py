import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import ROOT

from bindweed_cli.darknet.architectures import ARCHITECTURES, write_cfg
from bindweed_cli.darknet.network import parse_network, read_network


def built(name, classes=2, side=608):
    return parse_network(write_cfg(name, classes, (side, side)))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_copies_in_cfg_are_what_the_command_writes(bindweed, name):
    assert bindweed("cfg", "--arch", name).stdout == (ROOT / f"cfg/{name}.cfg").read_text()


def test_proposed_is_the_papers_network_in_plain_layers():
    network = built("proposed")
    assert [head.shape for head in network.heads.values()] == [(21, 19, 19), (21, 38, 38)]
    assert {section.kind for section in network.sections} == {"convolutional", "maxpool", "route", "upsample", "yolo"}
    assert len(network.convolutions) == len(built("tiny").convolutions) + 2
    assert 1 < network.bflops / built("tiny").bflops < 1.05


def test_swift_is_light():
    assert built("swift").bflops <= 2.5
    assert len(built("swift").heads) == 2


@pytest.mark.parametrize(("name", "public"), [("tiny", "yolov3-tiny.cfg"), ("yolov3", "yolov3.cfg")])
def test_the_compared_networks_equal_the_public_ones(shared, name, public):
    theirs = read_network(shared / "darknet/cfgs" / public)
    ours = built(name, 80, theirs.input.width)
    assert [(type(one), one.sources, one.shape, one.flops) for one in ours.layers] == [
        (type(one), one.sources, one.shape, one.flops) for one in theirs.layers
    ]


@given(
    st.sampled_from(list(ARCHITECTURES)),
    st.integers(1, 90),
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.lists(st.tuples(st.integers(1, 500), st.integers(1, 500)), min_size=3, max_size=12),
)
def test_any_classes_size_and_anchors_make_a_network(name, classes, cells, anchors):
    network = parse_network(write_cfg(name, classes, (32 * cells[0], 32 * cells[1]), anchors))
    fine_to_coarse = [anchor for head in reversed(network.heads.values()) for anchor in head.decoding.anchors]
    assert fine_to_coarse == sorted(anchors, key=lambda anchor: anchor[0] * anchor[1])
    assert (network.classes, network.stride) == (classes, 32)
