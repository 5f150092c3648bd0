import assemble_plants
import cv2
import numpy as np
from click.testing import CliRunner

from bindweed_cli.datasets.loading import Reader
from bindweed_cli.synth.writing import load_sources

WEED, BEET = (40, 170, 70), (110, 210, 60)


def test_assembled_plants_are_a_set_to_borrow_with_no_leaf_of_the_crop(tmp_path):
    for name, colour in (("cleavers", WEED), ("sugar_beet", BEET)):
        photo = cv2.ellipse(
            np.full((150, 150, 3), (70, 100, 120), np.uint8), (75, 75), (40, 20), 30, 0, 360, colour, -1
        )
        (tmp_path / "set" / name).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / "set" / name / "0.png"), photo)
    result = CliRunner().invoke(assemble_plants.main, [str(tmp_path / "out"), str(tmp_path / "set"), "--count", "5"])
    assert result.exit_code == 0, result.output
    made = load_sources([tmp_path / "out"], Reader())
    assert (made.names, made.class_counts.tolist()) == (("grass", "seedling", "vine"), [5, 5, 5])
    for photo in made.photos:
        pixels = cv2.imread(photo.path, cv2.IMREAD_UNCHANGED)
        blue, green, _, _ = np.median(pixels[pixels[..., 3] > 127], axis=0)
        assert photo.is_cut_out
        assert abs(blue / green - WEED[0] / WEED[1]) < 0.08
