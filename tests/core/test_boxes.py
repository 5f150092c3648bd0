import numpy as np
import pytest

from bindweed_cli import Boxes
from bindweed_cli.core.boxes import intersection, overlapping_pairs
from bindweed_cli.datasets.dataset import Annotations

PLAIN = Boxes.of([[0, 0, 0.5, 0.5], [2, 2, 3, 3], [0.5, 0.5, 1.5, 1]], [0, 1, 0], [0.9, 0.8, 0.7])
TAGGED = Annotations.build(PLAIN, [10, 11, 12]).with_columns(tag=["a", "b", "c"])


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        (lambda boxes: boxes[0], [0]),
        (lambda boxes: boxes[np.int64(-1)], [2]),
        (lambda boxes: boxes[1:], [1, 2]),
        (lambda boxes: boxes[[2, 0]], [2, 0]),
        (lambda boxes: boxes[[]], []),
        (lambda boxes: boxes[boxes.classes == 0], [0, 2]),
        (lambda boxes: boxes.where(boxes.scores > 0), [0, 1, 2]),
        (lambda boxes: boxes.clipped(), [0, 2]),
        (lambda boxes: Boxes.merge([Boxes.of(), *boxes, boxes[1]]), [0, 1, 2, 1]),
    ],
)
def test_every_column_follows_its_row(change, rows):
    changed = change(TAGGED)
    assert changed.scores.tolist() == PLAIN.scores[rows].tolist()
    assert changed.photos.tolist() == [10 + row for row in rows]
    assert changed.columns["tag"].tolist() == ["abc"[row] for row in rows]


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: PLAIN[3], IndexError),
        (lambda: PLAIN[np.array([True, False])], IndexError),
        (lambda: PLAIN.with_columns(tag=["a"]), ValueError),
        (lambda: Boxes.merge([PLAIN, PLAIN.with_columns(tag=[1, 2, 3])]), ValueError),
    ],
)
def test_rows_and_columns_that_do_not_fit_are_refused(mistake, error):
    with pytest.raises(error):
        mistake()


@pytest.mark.parametrize("count", [0, 1, 300])
def test_overlapping_pairs_are_those_that_share_area(count, monkeypatch):
    monkeypatch.setattr("bindweed_cli.core.boxes._PAIRS_AT_ONCE", 500)
    corners = np.random.default_rng(0).integers(1, 40, (count, 4))
    xyxy = np.hstack([corners[:, :2], corners[:, :2] + 1 + corners[:, 2:] // 4]).astype(float)
    expected = np.argwhere(np.triu(intersection(xyxy[:, None], xyxy) > 0, 1))
    assert sorted(np.column_stack(overlapping_pairs(xyxy)).tolist()) == expected.tolist()
