import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import SMALL_CFG, write

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.darknet.cfg import parse_sections, with_values
from bindweed_cli.darknet.network import parse_network


def test_public_cfgs_have_darknets_shapes_flops_and_sizes(shared, bindweed):
    recorded = json.loads((shared / "darknet/cfgs/expected.json").read_text())
    assert len(recorded) == 14
    for name, expected in recorded.items():
        found = bindweed.json("info", shared / "darknet/cfgs" / name)
        assert [(one["type"], one["out_chw"]) for one in found["layers"]] == [
            (one["type"], one["out_chw"]) for one in expected["layers"]
        ]
        assert found["bflops"] == pytest.approx(expected["total_bflops_printed"], abs=0.002), name
        assert found["weights_bytes"] == expected["weights_bytes"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SMALL_CFG,
        SMALL_CFG.replace("\n", "\r\n"),
        SMALL_CFG.replace("=", " =\t"),
        SMALL_CFG.replace("filters=8", "; a note\nfilters=8 # was 16\nfilters=99"),
        SMALL_CFG.replace("[convolutional]", "[conv]")
        .replace("[maxpool]", "[max] # down")
        .replace("[net]", "[network]"),
        SMALL_CFG.replace("37,58", "37,58,").rstrip(),
        SMALL_CFG.replace("pad=1", "pad=1\nantialiasing=0"),
    ],
)
def test_a_cfg_as_people_save_it_is_the_same_network(text):
    assert parse_network(text).layers == parse_network(SMALL_CFG).layers


def test_comments_in_another_encoding_do_no_harm(bindweed):
    assert bindweed.json("info", write("a.cfg", "# 网络\n".encode("gbk") + SMALL_CFG.encode()))["layers"][0][
        "out_chw"
    ] == [8, 32, 48]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filters=21", "filters=255", r"cfg:22: filters=255, but the \[yolo\] layer on line 25 needs 21 \(3 anchors"),
        ("pad=1", "pad=1\nantialiasing=1", "cfg:15: antialiasing=1 .* not supported"),
        ("pad=1", "pad=1\nshare_index=0", "share_index=0"),
        ("num=3", "num=3\nnms_kind=cornersnms", "nms_kind=cornersnms is not supported"),
        ("num=3", "num=3\nscale_x_y=1,05", "one number"),
        ("leaky", "leaky # was relu", "Darknet reads .* as relu"),
        ("leaky", "plse", "activation=plse is not supported"),
        ("[maxpool]", "[lstm]", r"cfg:17: \[lstm\] layers are not supported"),
        ("[maxpool]", "[connected]", "Run this model in Darknet, or train one from `bindweed cfg`"),
        ("num=3", "num=3\n[cost]", "Delete it"),
        ("[yolo]", "[gaussian_yolo]", "These are supported: .*Gaussian_yolo"),
        ("[yolo]", "[Gaussian_yolo]", r"filters=21, but .* needs 33 \(3 anchors x \(9 \+ 2 classes"),
        ("[yolo]", "[Gaussian_yolo]\nyolo_point=left_top", "yolo_point=left_top .* not supported"),
        ("filters=8", "filters=eight", "filters=eight must be written in numbers"),
        ("filters=8", "filters=1000000000", "past the limit"),
        ("size=3", "size=30001", "parameters; the limit"),
        ("stride=2", "stride=0", "stride=0 must be a whole number from 1"),
        ("mask=0,1,2", "mask=1,2,3", "mask= must name anchors from 0 to 2"),
        ("num=3", "num=6", "num=6 needs 6"),
        ("width=96", "", "needs width="),
        ("[maxpool]", "[route]\nlayers=5\n[maxpool]", "name earlier layers"),
        ("size=4\nstride=4", "size=4\nstride=4\n[route]\nlayers=0,1", "joins 48x32x8"),
        ("size=3\nstride=2\npad=1", "size=3\ndilation=2", "dilation needs"),
        ("[net]", "hello\n[net]", r"cfg:1: expected \[net\]"),
    ],
)
def test_faults_name_their_line_and_cause(old, new, message):
    with pytest.raises(BindweedError, match=message):
        parse_network(SMALL_CFG.replace(old, new))


def test_a_gaussian_head_has_an_uncertainty_for_each_box_value():
    text = SMALL_CFG.replace("filters=21", "filters=33").replace("[yolo]", "[Gaussian_yolo]\nnew_coords=1")
    [head] = parse_network(text).heads.values()
    assert (head.classes, head.decoding.gaussian, head.decoding.new_coords) == (2, True, False)


def test_a_misspelt_key_is_named(bindweed):
    assert (
        "a.cfg:15: activaton is unknown"
        in bindweed("info", write("a.cfg", SMALL_CFG.replace("activation=leaky", "activaton=leaky"))).stderr
    )


@given(st.integers(0, 28), st.text("0123456789-.,=[]#e \nabc", max_size=8), st.booleans())
def test_a_damaged_cfg_parses_or_gives_our_error(line, text, keep_key):
    lines = SMALL_CFG.splitlines()
    lines[line] = (lines[line].partition("=")[0] + "=" if keep_key else "") + text
    with contextlib.suppress(BindweedError):
        assert all(min(layer.shape) > 0 for layer in parse_network("\n".join(lines)).layers)


@given(
    st.dictionaries(st.sampled_from(["width", "height", "hue", "burn_in"]), st.integers(0, 999)),
    st.sampled_from(["\n", "\r\n"]),
)
def test_edits_change_their_keys_and_no_other_line(values, newline):
    text = SMALL_CFG.replace("width=96", "width = 96  # px").replace("\n", newline)
    edited = with_values(text, [(parse_sections(text, "")[0], values)])
    net = parse_sections(edited, "")[0]
    assert {key: net.number(key, -1) for key in values} == values
    assert "  # px" in edited

    def others(cfg):
        return [line for line in cfg.splitlines(keepends=True) if not line.startswith(tuple(values))]

    assert others(edited) == others(text)
