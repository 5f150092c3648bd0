import re
from pathlib import Path

import numpy as np
import pytest
from samples import photo, write

from bindweed_cli import Boxes, score
from bindweed_cli.scoring.diagnosis import ERRORS, bootstrap_interval, confusion, lost_ap

A, B, C = (0, 0, 0.2, 0.2), (0.4, 0.4, 0.6, 0.6), (0.8, 0, 1, 0.2)
LABELS = Boxes.of([A, B, C], [0, 0, 1])


@pytest.mark.parametrize(
    ("kind", "extra", "lost"),
    [
        ("miss", [], 0.25),
        ("class", [(B, 1, 0.95)], 0.5),
        ("position", [((0.5, 0.4, 0.7, 0.6), 0, 0.8)], 0.25),
        ("duplicate", [(A, 0, 0.8), (B, 0, 0.7)], 1 / 12),
        ("background", [((0, 0.8, 0.2, 1), 0, 0.8), (B, 0, 0.7)], 1 / 12),
    ],
)
def test_one_error_takes_all_the_blame(kind, extra, lost):
    scores = score([LABELS], [Boxes.of(*zip((A, 0, 0.9), (C, 1, 0.9), *extra, strict=True))], ["beet", "weed"])
    assert scores.map == pytest.approx(1 - lost)
    assert lost_ap(scores) == {name: (1, pytest.approx(lost)) if name == kind else (0, 0) for name in ERRORS}


def test_confusion():
    found = Boxes.of([A, A, B, C], [0, 0, 1, 1], [0.9, 0.8, 0.7, 0.1])
    assert confusion(score([LABELS], [found], ["beet", "weed"]), 0.5).tolist() == [[1, 1, 0], [0, 0, 1], [1, 0, 0]]


def test_the_interval_equals_rescoring_resampled_photos():
    rng = np.random.default_rng(1)
    found = [Boxes.of([A, B, C], rng.integers(0, 2, 3), rng.random(3)) for _ in range(12)]
    draws = np.random.default_rng(0)
    maps = [
        score([LABELS] * 12, [found[one] for one in np.sort(draws.integers(12, size=12))], "ab").map
        for _ in range(1000)
    ]
    assert bootstrap_interval(score([LABELS] * 12, found, "ab"), 12) == pytest.approx(np.quantile(maps, [0.025, 0.975]))


def test_the_page_is_self_contained_and_names_stay_text(bindweed):
    (
        write("gt/obj.names", "<script>$x^$\nweed\n"),
        photo("gt/a&b.jpg", label="0 .2 .3 .2 .2\n1 .7 .6 .2 .4"),
        write("gt/no_photo.txt", "1 .5 .5 .1 .1"),
    )
    write("pred/a&b.txt", "0 .2 .3 .2 .2 .9")
    for _ in range(2):
        bindweed("map", "--gt", "gt", "--pred", "pred", "--report", "out")
    page = Path("out/report.html").read_text()
    assert "<script>" not in page
    assert all(text in page for text in ("&lt;script&gt;", "a&amp;b.jpg", "bootstrap", "Confusion", *ERRORS))
    assert [source[:10] for source in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:image"] * 5
    assert Path("out/pr_curves.png").read_bytes().startswith(b"\x89PNG")
