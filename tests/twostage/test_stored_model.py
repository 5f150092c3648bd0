"""A narrow two-stage model with random ELM units, and its answers, both from bindweed 0.1.0."""

import json

from samples import ROOT, assert_same_rows, table

from bindweed_cli import load, read_photo

STORED = ROOT / "tests/stored/twostage-2"


def test_it_classifies_boxes_as_it_did(bindweed):
    result = bindweed("twostage", "score", STORED / "photos", "--model", STORED, "--json")
    assert not result.stderr
    assert [box["predicted"] for box in json.loads(result.stdout)["boxes"]] == [0, 0, 0, 1, 1]


def test_it_finds_the_plants_that_it_did():
    expected = [
        (0, 0.665320, 0.745674, 0.203931, 0.247935, 0.236032),
        (0, 0.659328, 0.342265, 0.818608, 0.252159, 0.247910),
        (0, 0.607027, 0.220350, 0.380864, 0.254833, 0.246478),
        (0, 0.480807, 0.674339, 0.517797, 0.230851, 0.229833),
        (1, 0.232782, 0.901077, 0.828850, 0.197845, 0.224273),
    ]
    assert_same_rows(table(load(STORED)(read_photo(STORED / "photos/drawn_0.jpg"), 0.2)), expected, 1e-3)
