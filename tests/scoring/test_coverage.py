import numpy as np
from samples import write

from bindweed_cli.model.record import PREDICTED_RECORD, Record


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


def test_the_weeds_are_all_that_is_not_crop(bindweed):
    write("gt/obj.names", "sugar beet\nbindweed\ngrass"), write("gt/a.txt", "1 .1 .1 .1 .2\n2 .9 .8 .1 .2")
    write("pred/a.txt", "1 .1 .1 .1 .2 .45\n0 .5 .5 .2 .2 .9")
    call = ("map", "--gt", "gt", "--pred", "pred", "--spray")
    assert "--crop" in bindweed.error(*call)
    assert bindweed.json(*call, "bindweed")["spray"][0]["weeds_covered"] == 1
    stated = bindweed.json(*call, "--crop", "sugar beet")["spray"]
    assert (stated[0]["weeds_covered"], stated[0]["ground_sprayed"]) == (0.5, 0.2)
    record = Record(("sugar beet", "bindweed", "grass"), (64, 64), True, "bindweed", 32, crops=(0,))
    write(f"pred/{PREDICTED_RECORD}", record.to_json())
    assert bindweed.json(*call)["spray"] == stated
