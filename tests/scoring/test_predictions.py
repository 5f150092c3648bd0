import json
from pathlib import Path

import pytest
from samples import photo, write


@pytest.fixture(autouse=True)
def truth():
    write("gt/obj.names", "sugar beet\nweed\n")
    photo("gt/a.jpg", (200, 100), "0 .2 .3 .2 .2\n1 .7 .6 .2 .4\n")


def scored(bindweed, *options):
    return bindweed.json("map", "--gt", "gt", "--pred", "pred", *options)["map"]


@pytest.mark.parametrize(
    "text",
    [
        "0 .2 .3 .2 .2 .9\n1 .7 .6 .2 .4 .8",
        "0 .9 .2 .3 .2 .2\n1 .8 .7 .6 .2 .4",
        "sugar beet .9 20 20 60 40\nweed .8 120 40 160 80",
        "0 .9 20 20 40 20\n1 .8 120 40 40 40",
        "0 20 20 60 40 .9\n1 120 40 160 80 .8",
        "0 20 20 40 20 .9\n1 120 40 40 40 .8",
    ],
)
def test_other_tools_columns_give_the_right_boxes(bindweed, text):
    write("pred/a.txt", text)
    assert scored(bindweed) == 1


def test_unclear_columns_name_the_choice(bindweed):
    write("pred/a.txt", "0 .9 5 70 15 90")
    message = bindweed.error("map", "--gt", "gt", "--pred", "pred")
    assert all(word in message for word in ("--pred-format", "score-xyxy", "score-xywh"))
    assert scored(bindweed, "--pred-format", "score-xyxy") == 0


@pytest.mark.parametrize(
    ("text", "note"),
    [("0 .9 .9 .05 .05 .9", "No prediction overlaps"), ("1 .2 .3 .2 .2 .9\n0 .7 .6 .2 .4 .8", "wrong class")],
)
def test_a_map_of_zero_is_never_silent(bindweed, text, note):
    write("pred/a.txt", text)
    assert note in bindweed("map", "--gt", "gt", "--pred", "pred").stderr


def test_a_photo_without_predictions_is_missed_and_a_stray_file_reported(bindweed):
    photo("gt/b.jpg", label="0 .2 .3 .2 .2\n1 .7 .6 .2 .4")
    write("pred/a.txt", "0 .2 .3 .2 .2 .9\n1 .7 .6 .2 .4 .25"), write("pred/stray.txt", "0 .2 .3 .2 .2 .99")
    assert scored(bindweed) == 0.5
    notes = bindweed("map", "--gt", "gt", "--pred", "pred").stderr
    assert all(words in notes for words in ("pred/stray", "count as misses", "lowers AP"))


def test_photos_with_the_same_name_keep_their_own_predictions(bindweed):
    for path, box in (("x/1.jpg", "0 .2 .2 .1 .1"), ("y/1.jpg", "0 .8 .8 .1 .1")):
        photo(f"gt/{path}", label=box), write(Path("pred", path).with_suffix(".txt"), box + " .9")
    write("pred/a.txt", Path("gt/a.txt").read_text().replace("\n", " .9\n"))
    assert scored(bindweed) == 1


def test_predicted_classes_are_matched_by_name(bindweed):
    write("pred/a.txt", "1 .2 .3 .2 .2 .9\n0 .7 .6 .2 .4 .8"), write("pred/predictions.names", "weed\ncrop\n")
    assert "--class-map" in bindweed.error("map", "--gt", "gt", "--pred", "pred")
    assert scored(bindweed, "--class-map", "sugar beet=crop") == 1
    assert scored(bindweed, "--class-map", "sugar beet=,crop=") == 1


def test_a_bad_line_is_named(bindweed):
    write("pred/a.txt", "0 .2 .3 .2 .2 .9\n0 .2 oops")
    assert "pred/a.txt:2:" in bindweed.error("map", "--gt", "gt", "--pred", "pred")


def test_coco_results_by_file_stem(bindweed):
    results = [{"image_id": "a", "category_id": 0, "bbox": [20, 20, 40, 20], "score": 0.9}]
    assert bindweed.json("map", "--gt", "gt", "--pred", write("pred.json", json.dumps(results)))["map"] == 0.5


def test_a_folder_json_and_the_model_itself_score_alike(bindweed, scenes):
    write("pred.json", bindweed("detect", scenes, "--model", "beet", "--thresh", 0.005, "--json").stdout)
    maps = [
        bindweed.json("map", "--gt", scenes, *source)["map"]
        for source in (("--pred", "predictions"), ("--pred", "pred.json"), ("--model", "beet"))
    ]
    assert maps == pytest.approx([maps[2]] * 3, abs=1e-4)
    assert maps[2] > 0.5
