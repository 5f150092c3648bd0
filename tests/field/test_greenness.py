import cv2
import numpy as np

from bindweed_cli.field.greenness import greener_than_soil


def test_it_marks_excess_green_above_a_threshold_that_follows_the_soil():
    rng = np.random.default_rng(0)
    colours = rng.integers(0, 256, (40, 40, 3), np.uint8)
    blue, green, red = colours.astype(float).transpose(2, 0, 1)
    excess = (2 * green - red - blue) / (red + green + blue)
    for soil, least in ((np.full((9, 3), (80, 100, 120), np.uint8), 0.1), (colours.reshape(-1, 3), 0.2)):
        marked = greener_than_soil(cv2.resize(colours, None, fx=7, fy=7, interpolation=cv2.INTER_NEAREST), soil)
        expected = (excess > least) & (green > red) & (red + green + blue > 45)
        assert ((marked[3::7, 3::7] > 0) == expected)[np.abs(excess - least) > 0.01].all()
