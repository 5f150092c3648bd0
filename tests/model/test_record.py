from dataclasses import replace

import pytest
from samples import ROOT, blob_model, stamped, write

from bindweed_cli import BindweedError, load
from bindweed_cli.darknet.network import parse_network, read_network
from bindweed_cli.model.provenance import already_learned, fingerprint
from bindweed_cli.model.record import Accuracy, Record, stamp_cfg

NETWORK = read_network(ROOT / "weights/beet.cfg")


def record_of(*names):
    return replace(Record.of(NETWORK, names), crops=None)


def test_every_field_survives_an_export_and_a_cfg():
    accuracy = Accuracy(12, 0.6, (0.5, 0.7), (1.0, 2.0), (0.0, -1.0), (0.5, 0.25), (0.1, 0.2))
    record = replace(record_of("a", "b"), crops=(1,), accuracy=accuracy, trained_on=("0123456789ab",))
    assert Record.from_json(record.to_json(), "model") == record
    assert Record.of(parse_network(stamp_cfg(NETWORK.text, record)), record.names) == record


def test_the_weeds_are_the_classes_that_are_not_crop():
    assert record_of("sugar beet", "bindweed", "weed").with_crops(["sugar beet"]).weeds == [1, 2]


def test_no_name_but_weed_says_what_a_class_is():
    assert record_of("soy", "weed").require_weeds() == [1]
    assert record_of("sugar beet", "bindweed").require_weeds(["bindweed"]) == [1]
    with pytest.raises(BindweedError, match="--crop CLASS"):
        record_of("sugar beet", "bindweed").require_weeds()


def test_a_learned_photo_is_known_under_another_name(tmp_path):
    for name, content in (("a.jpg", b"one"), ("copy.jpg", b"one"), ("b.jpg", b"two")):
        (tmp_path / name).write_bytes(content)
    record = replace(record_of("a", "b"), trained_on=(fingerprint("a.jpg"),))
    assert already_learned(record, ["copy.jpg", "b.jpg"]) == ["copy.jpg"]


@pytest.mark.parametrize("options", [(), ("--portable",), ("--size", 320)])
def test_an_export_carries_the_whole_record_and_takes_the_crop(bindweed, options):
    facts = {"trained_on": ("0123456789ab",), "photo_size": (640, 480), "min_zoom": 1.0, "mm_per_pixel": 2.0}
    write("blobs.cfg", stamped(blob_model().read_text(), 0.6, **facts))
    bindweed("export", "blobs.cfg", "-o", "a.onnx", "--crop", "beet", *options)
    record = load("a.onnx").record
    assert record == replace(record, crops=(0,), threshold=0.6, **facts)
