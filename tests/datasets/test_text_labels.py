import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import photo, table, write

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.datasets.label_text import format_labels
from bindweed_cli.datasets.loading import Reader

CLEAN = "0 0.5 0.5 0.2 0.2\n1 0.3 0.3 0.1 0.1\n"


def read(text):
    write("set/obj.names", "beet\nweed\n")
    photo("set/a.jpg", label=text)
    return Reader().load(["set"]).labels


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", " \n\n"),
        CLEAN.rstrip(),
        "0.0" + CLEAN[1:],
        CLEAN.replace(".", ","),
        "# two plants\n" + CLEAN,
        CLEAN.replace(" ", "\xa0"),
        "beet 5e-1 .5 .2 .2\nweed .3 .3 .1 .1",
    ],
)
def test_labels_as_people_save_them(text):
    np.testing.assert_allclose(table(read(text)), [[0, 1, 0.5, 0.5, 0.2, 0.2], [1, 1, 0.3, 0.3, 0.1, 0.1]])


def test_a_sixth_column_is_a_score():
    np.testing.assert_allclose(
        table(read("0 0.5 0.5 0.2 0.2 0.91\n1 0.3 0.3 0.1 0.1 0.80")),
        [[0, 0.91, 0.5, 0.5, 0.2, 0.2], [1, 0.8, 0.3, 0.3, 0.1, 0.1]],
    )


def test_a_polygon_is_one_box():
    np.testing.assert_allclose(read("0 0.1 0.1 0.3 0.1 0.3 0.4 0.1 0.4").cxcywh, [[0.2, 0.25, 0.2, 0.3]])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 120 80 30 30", "not pixels"),
        ("2 .5 .5 .1 .1", "class 2 is beyond the 2 names"),
        ("0 nan .5 .1 .1", "not a number"),
        ("0 .5 x .1 .1", "not a number"),
        ("0 .5 .5 .1", "too few"),
        ("0.5 .5 .5 .1 .1", "whole number"),
        ("-1 .5 .5 .1 .1", "whole number"),
        ("0 .5 .5 .1 .1 7", "score"),
        ("0 inf .5 inf .1", "not a number"),
    ],
)
def test_a_bad_line_is_named_with_its_file(line, cause):
    photo("set/0.jpg", label="\n" + CLEAN)
    with pytest.raises(BindweedError, match=rf"a\.txt:4: .*{cause}"):
        read(f"{CLEAN}\n{line}\n")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf16_is_named(encoding):
    with pytest.raises(BindweedError, match="Save it as UTF-8"):
        read(CLEAN.encode(encoding))


def test_a_box_over_the_edge_is_clipped_and_a_flat_one_counted(bindweed):
    np.testing.assert_allclose(read("0 0.95 0.5 0.2 0.2\n1 0.5 0.5 0.2 0").xyxy, [[0.85, 0.4, 1, 0.6]])
    assert "Skipped 1 box with no width or height: set/a.txt:2" in bindweed("anchors", "set", "-k", 1).stderr


def test_too_many_boxes_are_refused():
    with pytest.raises(BindweedError, match="100,000 boxes"):
        read("0 .5 .5 .1 .1\n" * 100_001)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=6), st.integers(0, 999))
def test_written_labels_read_back_to_their_own_files(tmp_path_factory, counts, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("set")
    sets = [
        Boxes.of(
            np.hstack([rng.uniform(0, 0.4, (n, 2)), rng.uniform(0.5, 1, (n, 2))]), rng.integers(0, 9, n), rng.random(n)
        )
        for n in counts
    ]
    for index, boxes in enumerate(sets):
        write(folder / f"{index}.txt", format_labels(boxes, scores=True)[: None if index % 2 else -1])
    labels = Reader().load([folder]).labels
    for index, boxes in enumerate(sets):
        np.testing.assert_allclose(table(labels.of_photo(index)), table(boxes), atol=2e-6)
        assert labels.of_photo(index).lines.tolist() == list(range(1, len(boxes) + 1))


@given(st.text("01.5 ,-e\n\r\t\x0c\x85#é", max_size=60))
def test_any_text_gives_sound_boxes_or_our_error(text):
    with contextlib.suppress(BindweedError):
        boxes = read(text)
        assert ((boxes.xyxy >= 0) & (boxes.xyxy <= 1)).all()
        assert (boxes.sizes > 0).all()
