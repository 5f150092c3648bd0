"""The teacher's labels of a set, from which a student learns."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from bindweed_cli.core.boxes import area
from bindweed_cli.core.errors import BindweedError, notes, plural, some_of
from bindweed_cli.datasets.dataset import Annotations, Dataset, Points
from bindweed_cli.datasets.masks import plants_in
from bindweed_cli.training.teacher.classifier import Point, Teacher
from bindweed_cli.training.teacher.dinov2 import REPOSITORY
from bindweed_cli.training.teacher.features import FeatureStore

_MOST_DRAWN_PHOTOS = 10  # that teach the teacher; the student learns from them all
_LEAST_BOX = 4e-4  # of the photo's area; most smaller clumps are specks


def pseudo_labelled(dataset: Dataset, progress: Callable[[int, int], None] = lambda done, total: None) -> Dataset:
    """Return the photos with drawn labels as they are, and a sample of the others with the teacher's plants."""
    paths, points = [photo.path for photo in dataset.photos], dataset.points
    is_drawn = np.array([photo.is_boxed for photo in dataset.photos])
    if is_drawn.all():
        return replace(dataset, points=Points())
    drawn = np.unique(dataset.labels.photos)[:_MOST_DRAWN_PHOTOS]
    others = [photo.path for photo in dataset.photos if not photo.is_boxed]
    store = FeatureStore(others, needed=[paths[index] for index in (*points.photos, *drawn)])
    for done, _ in enumerate(store.prepare(), 1):
        progress(done, len(store.sample))
    rows = zip(points.photos, points.xy, points.classes, strict=True)
    answers = [Point(paths[index], x, y, class_id) for index, (x, y), class_id in rows]
    answers += [one for index in drawn if paths[index] in store.ready for one in _in_boxes(store, dataset, index)]
    teacher = Teacher(store, [answer for answer in answers if answer.photo in store.ready])
    _check_classes(teacher, dataset)
    is_labelled, photos, labels = np.isin(paths, store.ready) & ~is_drawn, list(dataset.photos), [dataset.labels]
    for index in np.flatnonzero(is_labelled):
        plants = plants_in(teacher.class_map(paths[index]), range(len(dataset.names)))
        labels.append(replace(plants, photos=plants.photos + index)[area(plants.xyxy) >= _LEAST_BOX])
        photos[index] = photos[index]._replace(outlined_by=REPOSITORY, is_boxed=True)
    notes.info(f"From {plural(len(points), 'point')}, {plural(is_labelled.sum(), 'photo')} are now model-labelled.")
    labelled = replace(dataset, photos=photos, labels=Annotations.merge(labels).by_photo(), points=Points())
    return labelled.subset(is_drawn | is_labelled)


def _in_boxes(store: FeatureStore, dataset: Dataset, index: int) -> Iterator[Point]:
    """Yield a point for each drawn box: the leafiest spot that is in no other box."""
    path, boxes = dataset.photos[index].path, dataset.labels.of_photo(index)
    _, fill, _, spots, _ = store.features(path)
    inside = ((boxes.xyxy[:, None, :2] <= spots) & (spots <= boxes.xyxy[:, None, 2:])).all(axis=2)
    for class_id, own in zip(boxes.classes, inside & (inside.sum(axis=0) == 1), strict=True):
        if own.any():
            x, y = spots[(own * fill[fill > 0]).argmax()]
            yield Point(path, x, y, class_id)


def _check_classes(teacher: Teacher, dataset: Dataset) -> None:
    unknown = [name for class_id, name in enumerate(dataset.names) if class_id not in teacher.classes]
    cause = f"{dataset.source} has no point on a green leaf of {some_of(unknown)}"
    if unknown and len(dataset.names) - len(unknown) < 2:
        raise BindweedError(f"{cause}, so a model could not tell the plants apart. Add such points, or draw boxes.")
    if unknown:
        notes.warning(f"{cause}. The model will give such plants other names.")
