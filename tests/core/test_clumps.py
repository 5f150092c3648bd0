import numpy as np
import pytest
from sklearn.cluster import DBSCAN

from bindweed_cli.core.clumps import find_clumps


@pytest.mark.parametrize("gap", [0, 1, 2, 5])
def test_clumps_are_the_clusters_of_leaf_pixels(gap):
    leaves = np.random.default_rng(gap).random((40, 70)) < 0.2 / (gap + 1) ** 2
    points = np.argwhere(leaves)[:, ::-1]
    clusters = DBSCAN(gap + 1, min_samples=1, metric="chebyshev").fit_predict(points)
    members = [points[clusters == one] for one in set(clusters)]
    clumps = find_clumps(leaves, gap)
    found = np.column_stack([clumps.xyxy * (70, 40, 70, 40), clumps.areas]).round().tolist()
    assert sorted(found) == sorted([*one.min(axis=0), *one.max(axis=0) + 1, len(one)] for one in members)
    assert ((clumps.numbers > 0) == leaves).all()
    assert len(set(zip(clumps.numbers[leaves], clusters, strict=True))) == len(members)


def test_bare_soil_has_no_clump():
    assert find_clumps(np.zeros((9, 5), np.uint8)).xyxy.shape == (0, 4)
