import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage, signal

from bindweed_cli import read_photo
from bindweed_cli.twostage.wiener import wiener

images = arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=12).map(lambda shape: (*shape, 3)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # SciPy divides by zero where the photo is flat
@pytest.mark.parametrize("window", [3, 5, 7])
@pytest.mark.parametrize("noise", [None, 5.0, 400.0])
def test_it_equals_scipys_within_rounding_away_from_the_border(scenes, window, noise):
    image = read_photo(scenes / "drawn_0.jpg")
    inside = np.s_[window:-window, window:-window]
    for ours, channel in zip(wiener(image, window, noise).T, image.T.astype(float), strict=True):
        # SciPy's own estimate counts the edge of its black padding as noise.
        estimate = np.mean(
            ndimage.uniform_filter(channel**2, window, mode="mirror")
            - ndimage.uniform_filter(channel, window, mode="mirror") ** 2
        )
        assert np.abs(ours - signal.wiener(channel, window, noise or estimate))[inside].max() < 0.52


@given(images)
def test_no_noise_changes_nothing(image):
    assert (wiener(image, 3, 0) == image).all()


@given(st.integers(0, 255), st.sampled_from([(1, 1), (2, 9, 3), (40, 40, 3)]), st.sampled_from([None, 0, 50]))
def test_a_flat_image_stays_as_it_is(level, shape, noise):
    assert (wiener(np.full(shape, level, np.uint8), 5, noise) == level).all()


@given(images)
def test_each_pixel_moves_towards_its_local_mean_and_the_input_is_kept(image):
    before, mean = image.copy(), ndimage.uniform_filter(image.astype(float), (3, 3, 1), mode="mirror")
    filtered = wiener(image)
    assert (filtered >= np.minimum(image, mean) - 0.51).all()
    assert (filtered <= np.maximum(image, mean) + 0.51).all()
    assert (image == before).all()
