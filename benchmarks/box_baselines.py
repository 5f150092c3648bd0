"""Three methods that the second paper compares itself with. It gives no settings, so these are the usual ones."""

import cv2
import numpy as np
from skimage.feature import graycomatrix, graycoprops, hog
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from bindweed_cli import read_photo
from bindweed_cli.datasets.dataset import Dataset
from bindweed_cli.imaging.images import resize, size_of

SIDE = 48


def patches(dataset: Dataset) -> list[np.ndarray]:
    cut = []
    for index, photo in enumerate(dataset.photos):
        image = read_photo(photo.path)
        for left, top, right, bottom in dataset.labels.of_photo(index).pixels(*size_of(image)).astype(int):
            cut.append(resize(image[top : bottom + 1, left : right + 1], (SIDE, SIDE)))
    return cut


def gradients(patch: np.ndarray) -> np.ndarray:
    return hog(patch, pixels_per_cell=(8, 8), cells_per_block=(2, 2), channel_axis=2)


def texture(patch: np.ndarray) -> np.ndarray:
    grey = cv2.cvtColor(patch, cv2.COLOR_BGR2GRAY) // 8
    pairs = graycomatrix(grey, (1, 2, 4), np.arange(4) * np.pi / 4, 32, symmetric=True, normed=True)
    return np.ravel([graycoprops(pairs, one) for one in ("contrast", "homogeneity", "energy", "correlation")])


def colour_and_texture(patch: np.ndarray) -> np.ndarray:
    hsv = cv2.cvtColor(patch, cv2.COLOR_BGR2HSV)
    return np.hstack([*(np.bincount(hsv[..., axis].ravel() // 8, minlength=32) for axis in range(3)), texture(patch)])


def _svm():
    return make_pipeline(StandardScaler(), SVC(C=10, class_weight="balanced"))


BASELINES = {
    "HOG, SVM": (gradients, _svm()),
    "GLCM texture, SVM": (texture, _svm()),
    "Colour and texture, random forest": (
        colour_and_texture,
        RandomForestClassifier(min_samples_leaf=3, class_weight="balanced", random_state=0),
    ),
}
