"""A video's results: a JSON line per frame, and an annotated copy."""

import json
from collections.abc import Iterator
from contextlib import closing

from bindweed_cli.core.boxes import Boxes
from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import ordered_map
from bindweed_cli.detect.results import PhotoWork
from bindweed_cli.imaging.drawing import annotate
from bindweed_cli.imaging.usable import why_unusable
from bindweed_cli.imaging.video import Frame, Video, VideoFile
from bindweed_cli.tracking.motion import ADVICE, GroundMotion
from bindweed_cli.tracking.tracks import Tracker, Tracks


def record(video: Video, work: PhotoWork, out: OutputFolder, name: str) -> Iterator[tuple[Frame, Tracks, Tracker]]:
    """Track a video's plants and yield each frame's. What was recorded is kept if the source fails or is stopped.

    If the ground's motion was lost, the tracker's counts mean nothing, and an error follows the last frame.
    """
    out.claim([f"{name}.jsonl", f"{name}.mp4"] if work.pictures else [f"{name}.jsonl"])
    names = work.detector.names
    tracker, motion = Tracker(len(names)), GroundMotion()
    ending: BaseException | None = None
    lost: BindweedError | None = None
    has_measured = False

    def examine(frame: Frame) -> tuple[Frame, str | None, Boxes]:
        unusable = why_unusable(frame.pixels, needs_colour=work.detector.needs_colour)
        is_refused = unusable and work.detector.family.sees_only_ground
        return frame, unusable, Boxes.of() if is_refused else work.detector(frame.pixels, work.threshold)

    with out.staging() as folder, closing(video.frames()) as frames:
        lines_path = folder / f"{name}.jsonl"
        lines_path.parent.mkdir(parents=True, exist_ok=True)
        workers = 0 if video.is_live else None  # a camera's frames must not wait in a queue
        with lines_path.open("w") as lines, VideoFile(folder / f"{name}.mp4", video.rate) as copy:
            try:
                for frame, unusable, boxes in ordered_map(examine, frames, workers):
                    shift = motion.shift(None if unusable else frame.pixels, frame.time_s)
                    tracks = tracker.update(boxes, shift).clipped()
                    has_measured |= motion.is_measured
                    if motion.is_lost and not lost:
                        lost = _lost(video, frame, unusable)
                    lines.write(_line(frame, tracks, names, unusable))
                    if work.pictures:
                        counts = tracker.counts if has_measured and not lost else None
                        copy.write(annotate(frame.pixels, tracks, names, legend=counts))
                    yield frame, tracks, tracker
                if not (has_measured or lost):
                    lost = _lost(video, frame, unusable)
            except (BindweedError, KeyboardInterrupt) as error:
                ending = None if video.is_live and isinstance(error, KeyboardInterrupt) else error
        if not lines_path.stat().st_size:
            lines_path.unlink()
    if failure := ending or lost:
        raise failure


def _lost(video: Video, frame: Frame, unusable: str | None) -> BindweedError:
    where = f"{video.name}: frame {frame.number + 1:,}"
    if unusable:
        return BindweedError(f"{where} {unusable}, so the plants cannot be counted.")
    return BindweedError(f"{where} lost the ground's motion. Plants have boxes, but cannot be counted. {ADVICE}")


def _line(frame: Frame, tracks: Tracks, names: Names, unusable: str | None) -> str:
    objects = []
    columns = tracks.ids, tracks.classes, tracks.cxcywh.round(6), tracks.scores.round(6)
    for track, class_id, box, score in zip(*(column.tolist() for column in columns), strict=True):
        place = dict(zip(("center_x", "center_y", "width", "height"), box, strict=True))
        identity = {"track_id": track, "class_id": class_id, "name": names[class_id]}
        objects.append(identity | {"relative_coordinates": place, "confidence": score})
    line = {"frame_id": frame.number + 1, "time_s": round(frame.time_s, 4), "objects": objects}
    return json.dumps(line | ({"unusable": unusable} if unusable else {})) + "\n"
