"""Running a detector over a labelled set, a stream per core."""

from collections.abc import Callable

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import notes
from bindweed_cli.core.parallel import in_streams, threads_for
from bindweed_cli.datasets.dataset import Annotations, Dataset, Photo
from bindweed_cli.detect.detector import Detector
from bindweed_cli.detect.pictures import Picture
from bindweed_cli.imaging.images import Image
from bindweed_cli.imaging.photo_files import Size
from bindweed_cli.imaging.usable import why_unusable
from bindweed_cli.model.session import Device
from bindweed_cli.scoring.scores import SCORE_FLOOR, Protocol, Scores, score_annotations


def labelled_picture(photo: Photo, needed_size: Callable[[Size], Size]) -> Picture:
    picture = Picture.read(photo.path, needed_size)
    photo.check_upright(picture.size)
    return picture


def read_labelled(photo: Photo, needed_size: Callable[[Size], Size]) -> Image:
    return labelled_picture(photo, needed_size).pixels


def usable_picture(photo: Photo, detector: Detector) -> Picture | None:
    """Return None for a photo that `detect` refuses, so that a score shows what `detect` would find."""
    picture = labelled_picture(photo, detector.needed_size)
    if detector.family.sees_only_ground and (why := why_unusable(picture.pixels, needs_colour=detector.needs_colour)):
        notes.warning(f"{photo.path} {why}. `detect` refuses it, so its plants count as missed.")
        return None
    return picture


def detect_dataset(detector: Detector, dataset: Dataset, threshold: float) -> Annotations:
    def detect(photo: Photo) -> Boxes:
        picture = usable_picture(photo, detector)
        return detector(picture, threshold) if picture else Boxes.of()

    return Annotations.gather(list(in_streams(detect, dataset.photos)))


def score_model(
    onnx: bytes, dataset: Dataset, device: Device, protocol: Protocol = "voc", iou: float = 0.5, points: int = 0
) -> Scores:
    """Score a model through the same export and detector that users run."""
    detector = Detector(onnx, "the model", device, threads_for(len(dataset.photos)))
    return score_annotations(
        dataset.labels, detect_dataset(detector, dataset, SCORE_FLOOR), dataset.names, protocol, iou, points
    )
