import pytest

from bindweed_cli.core.paths import PathIndex, match_listed

KNOWN = ["/t/plotB/images/1.jpg", "/t/plotC/1.jpg", "/t/plotC/1.png", "/t/Rübe.JPG", "/t/v1.2.jpg"]


@pytest.mark.parametrize(
    ("written", "found"),
    [
        (r"D:\old\plotB\labels\1", [0]),
        ("plotC/1.png", [2]),
        ("plotC/1", [1, 2]),
        ("elsewhere/ru\u0308be.png", [3]),
        ("v1.2", [4]),
        ("v1.3", []),
    ],
)
def test_the_closest_path_has_the_name_and_most_folders(written, found):
    assert PathIndex(KNOWN).closest(written) == [KNOWN[index] for index in found]


def test_a_listed_path_never_stands_for_a_namesake_in_another_folder():
    photos = {"/t/plotC/1.jpg": "plotC/1"}
    assert match_listed(["E:/trial/plotB/1.jpg", "E:/trial/plotC/1.jpg"], photos) == [[], ["/t/plotC/1.jpg"]]
    assert match_listed(["plotB/1.jpg"], photos) == [[]]
