"""The model card's figures: a beet model, with default options, on photos that it never trained on.

python benchmarks/bundled.py DATA [--model MODEL] [--photos N]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import bindweed_cli as bindweed
from bindweed_cli import Boxes, Detector
from bindweed_cli.core.boxes import iou
from bindweed_cli.datasets.loading import Reader
from bindweed_cli.imaging.vegetation import boxed, excess_green
from bindweed_cli.scoring.scores import SCORE_FLOOR

BEET, WEED = 0, 1
Labelled = list[tuple[np.ndarray, Boxes]]


def labelled(path: Path, most: int | None) -> Labelled:
    dataset = Reader().load([path], "valid")
    return [(bindweed.read_photo(one.path), dataset.labels.of_photo(n)) for n, one in enumerate(dataset.photos[:most])]


def joined(photos: Labelled, columns: int, rows: int) -> Labelled:
    """Show more ground with more pixels, as a camera held higher does."""
    order = np.resize(np.random.default_rng(0).permutation(len(photos)), (rows, columns))
    parts = []
    for (row, column), index in np.ndenumerate(order):
        labels = photos[index][1]
        parts.append(Boxes.of((labels.xyxy + (column, row) * 2) / ((columns, rows) * 2), labels.classes))
    return [(np.vstack([np.hstack([photos[index][0] for index in line]) for line in order]), Boxes.merge(parts))]


def enlarged(photos: Labelled, side: int) -> Labelled:
    return [(cv2.resize(image, (side, side), interpolation=cv2.INTER_CUBIC), labels) for image, labels in photos]


def near_copies(image: np.ndarray) -> list[np.ndarray]:
    """Return a photo as it is, 5% darker, 5% brighter, turned by a half, and cropped by 1%."""
    lit = [cv2.convertScaleAbs(image, alpha=gain) for gain in (1, 0.95, 1.05)]
    return [*lit, cv2.flip(image, -1), image[len(image) // 100 :, image.shape[1] // 100 :]]


def bare_soil(photos: Labelled, side: int = 128) -> Iterator[np.ndarray]:
    """Yield a window with no label and nothing green from each photo that has one, mirrored to fill 800 px."""
    for image, labels in photos:
        is_busy = (excess_green(cv2.blur(image, (3, 3))) > 0.1) | boxed(labels, image)
        places = [np.s_[y : y + side, x : x + side] for y in range(0, 513 - side, 16) for x in range(0, 513 - side, 16)]
        for place in [place for place in places if not is_busy[place].any()][:1]:
            yield np.pad(image[place], ((0, 800 - side), (0, 800 - side), (0, 0)), "symmetric")


def accuracy(detector: Detector, photos: Labelled, *, any_plant: bool = False) -> str:
    """Give each class's AP50, and the plants found at the model's threshold against those labelled."""
    truth, found = [labels for _, labels in photos], detector.batch([image for image, _ in photos], SCORE_FLOOR)
    if any_plant:
        truth, found = ([Boxes(one.xyxy, 0 * one.classes, one.scores) for one in side] for side in (truth, found))
    scores = bindweed.score(truth, found, ["plant"] if any_plant else detector.names)
    count = sum(np.count_nonzero(one.scores > detector.record.threshold) for one in found)
    return "; ".join(f"{one.ap or 0:.3f}" for one in scores.classes) + f" ({count} for {sum(map(len, truth))} labels)"


def beets_found(detector: Detector, photos: Labelled) -> str:
    calls = []
    for image, labels in photos:
        found = detector(image)
        for box in labels.xyxy[labels.classes == BEET]:
            calls += found.classes[iou(found.xyxy, box) > 0.3][:1].tolist() or [None]
    return f"{calls.count(BEET)}; {calls.count(WEED)} of {len(calls)}"


def spread(detector: Detector, photos: Labelled) -> str:
    counts = np.array([[len(found) for found in detector.batch(near_copies(image))] for image, _ in photos])
    return f"{np.ptp(counts, axis=1).mean() / max(counts.mean(), 1):.0%} of {counts.mean():.1f} plants"


def leaf_iou(detector: Detector, folder: Path, most: int | None) -> str:
    both = either = 0
    for photo in Reader().load([folder], "valid").photos[:most]:
        true = cv2.imread(str(folder / "masks" / f"{Path(photo.path).stem}.png"), cv2.IMREAD_GRAYSCALE) > 0
        found = detector.segment(bindweed.read_photo(photo.path)).class_map > 0
        both, either = both + np.count_nonzero(true & found), either + np.count_nonzero(true | found)
    return f"{both / either:.3f}"


def figures(detector: Detector, data: Path, most: int | None) -> Iterator[tuple[str, str]]:
    sets = ("beet/valid", "bonn", "peanut/valid", "sesame/valid")
    beet, bonn, peanut, sesame = (labelled(data / name, most) for name in sets)
    weeds = [(image, labels) for image, labels in sesame if set(labels.classes) == {WEED}] or sesame
    yield "`beet/valid`: beet AP; weed AP", accuracy(detector, beet)
    yield (
        "Its photos, repeated to 48 and joined in one",
        accuracy(detector, joined(beet, *((2, 2) if most else (8, 6)))),
    )
    yield "`bonn`: beet AP; weed AP", accuracy(detector, bonn)
    yield "`bonn`: beets found; called weed", beets_found(detector, bonn)
    yield "`peanut/valid`, any plant: AP", accuracy(detector, peanut, any_plant=True)
    if detector.has_masks:
        yield "`peanut/valid`: IoU of leaves", leaf_iou(detector, data / "peanut/valid", most)
    yield (
        "`sesame` weeds at 12 megapixels, any plant: AP",
        accuracy(detector, enlarged(weeds[::3], 3456), any_plant=True),
    )
    calls = [set(detector(image).classes) for image, _ in weeds]
    yield "Weed-only `sesame` photos with a weed and no beet", f"{calls.count({WEED})} of {len(calls)}"
    yield "Spread of a `bonn` photo's count over five near copies", spread(detector, bonn)
    yield "The same on `peanut/valid`", spread(detector, peanut)
    soil = detector.batch(list(bare_soil(beet + sesame)))
    yield "Pictures of bare soil with a box", f"{sum(len(found) > 0 for found in soil)} of {len(soil)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--photos", type=int, help="of each set, for a quick trial")
    given = parser.parse_args()
    cv2.setNumThreads(1)
    print("| Check | Result |\n|---|---|")
    for row in figures(bindweed.load(given.model, threads=1), given.data, given.photos):
        print("| {} | {} |".format(*row), flush=True)
