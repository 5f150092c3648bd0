import numpy as np
from samples import write


def test_spray_coverage(bindweed):
    (
        write("gt/obj.names", "beet\nweed"),
        write("gt/a.txt", "1 .1 .1 .1 .2\n1 .9 .1 .1 .2\n0 .5 .5 .2 .2"),
        write("gt/b.txt"),
    )
    write("pred/a.txt", "1 .1 .1 .1 .2 .45\n0 .5 .5 .2 .2 .9")
    rows = {
        (one["nozzles"], one["threshold"]): (one["weeds_covered"], one["ground_sprayed"])
        for one in bindweed.json("map", "--gt", "gt", "--pred", "pred", "--spray")["spray"]
    }
    np.testing.assert_allclose(
        [rows[1, 0.4], rows[4, 0.4], rows[8, 0.4], rows[4, 0.5]], [(1, 0.1), (0.5, 0.025), (0.5, 0.025), (0, 0)]
    )
    assert "50% /   2%" in bindweed("map", "--gt", "gt", "--pred", "pred", "--spray").stdout
