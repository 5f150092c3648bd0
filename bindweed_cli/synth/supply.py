"""What a set offers for synthesis: plants to paste, and ground to paste them on."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from bindweed_cli.core.boxes import Ints
from bindweed_cli.core.parallel import ordered_map
from bindweed_cli.datasets.dataset import Annotations
from bindweed_cli.datasets.masks import read_mask
from bindweed_cli.datasets.store import PhotoStore
from bindweed_cli.imaging.images import Image, read_alpha, resize, size_of
from bindweed_cli.imaging.vegetation import boxed, clear_vegetation
from bindweed_cli.synth.originals import Originals
from bindweed_cli.synth.plants import NOT_GREEN, CutOut, cut_plants

_MOST_STRAY = 0.003  # of a photo, green but outside every box
_MOST_NOT_GREEN = 0.25
_CUT_OUTS_BYTES = 2**29


@dataclass(frozen=True)
class Supply:
    store: PhotoStore
    plants: list[CutOut]  # those that can be pasted
    rejections: list[str]  # one for each of the others
    grounds: Ints  # the photos with next to no vegetation outside their boxes

    @cached_property
    def originals(self) -> Originals:
        return Originals(self.store)

    @property
    def is_green(self) -> bool:
        """Tell whether nearly all labels are on green plants. Pale specks teach a model that stones are plants too."""
        return self.rejections.count(NOT_GREEN) <= _MOST_NOT_GREEN * (len(self.rejections) + len(self.plants))

    @staticmethod
    def of(store: PhotoStore, *, judge_ground: bool = True) -> "Supply":
        def inspect(photo: int) -> tuple[list[CutOut], bool]:
            image, labels, file = store.pixels(photo), store.labels(photo), store.dataset.photos[photo]
            alpha = read_alpha(file.path) if file.is_cut_out else None
            if alpha is not None:
                mask = resize(alpha, size_of(image))
                return [CutOut(image, mask, (0, 0), int(labels.classes[0]), photo, 0, 0, None)], False
            found = cut_plants(image, labels, photo, read_mask(store.dataset, photo, size_of(image)))
            return found, not judge_ground or _is_fully_labelled(image, labels)

        plants, rejections, grounds, held = [], [], [], 0
        for photo, (found, is_ground) in enumerate(ordered_map(inspect, range(len(store)))):
            sound = [plant for plant in found if not plant.rejection]
            grounds += [photo] * is_ground
            rejections += [plant.rejection for plant in found if plant.rejection]
            plants += sound
            held += sum(4 * plant.mask.size for plant in sound)
            if held > _CUT_OUTS_BYTES:  # half as many are variety enough
                plants, held = plants[::2], held // 2
        return Supply(store, plants, rejections, np.array(grounds, np.int64))


def _is_fully_labelled(image: Image, labels: Annotations) -> bool:
    stray = cv2.subtract(clear_vegetation(image), boxed(labels[~labels.crowd], image))
    return cv2.countNonZero(stray) <= _MOST_STRAY * stray.size
