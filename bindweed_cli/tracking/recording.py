"""A video's results: a JSON line per frame, and an annotated copy."""

import json
from collections.abc import Iterator
from contextlib import closing

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import ordered_map
from bindweed_cli.detect.results import PhotoWork
from bindweed_cli.imaging.drawing import annotate
from bindweed_cli.imaging.video import Frame, Video, VideoFile
from bindweed_cli.tracking.motion import CURE, GroundMotion
from bindweed_cli.tracking.tracks import Tracker, Tracks


def record(video: Video, work: PhotoWork, out: OutputFolder, name: str) -> Iterator[tuple[Frame, Tracks, Tracker]]:
    """Follow a video's plants and yield each frame's. What was recorded is kept if the source fails or is stopped.

    If the ground's motion was lost, the tracker's counts mean nothing, and an error follows the last frame.
    """
    out.claim([f"{name}.jsonl", f"{name}.mp4"] if work.pictures else [f"{name}.jsonl"])
    names = work.detector.names
    tracker, motion = Tracker(len(names)), GroundMotion()
    ending: BaseException | None = None
    lost_at: int | None = None
    has_measured = False
    with out.drafts() as folder, closing(video.frames()) as frames:
        lines_path = folder / f"{name}.jsonl"
        lines_path.parent.mkdir(parents=True, exist_ok=True)
        workers = 0 if video.is_live else None  # a camera's frames must not wait in a queue
        detected = ordered_map(lambda frame: (frame, work.detector(frame.pixels, work.threshold)), frames, workers)
        with lines_path.open("w") as lines, VideoFile(folder / f"{name}.mp4", video.rate) as copy:
            try:
                for frame, boxes in detected:
                    tracks = tracker.update(boxes, motion.shift(frame.pixels, frame.time_s)).clipped()
                    has_measured |= motion.is_measured
                    if motion.is_lost and lost_at is None:
                        lost_at = frame.number
                    lines.write(_line(frame, tracks, names))
                    if work.pictures:
                        counts = tracker.counts if has_measured and lost_at is None else None
                        copy.write(annotate(frame.pixels, tracks, names, legend=counts))
                    yield frame, tracks, tracker
                if not has_measured and lost_at is None:
                    lost_at = frame.number
            except (BindweedError, KeyboardInterrupt) as error:
                ending = error
        if not lines_path.stat().st_size:
            lines_path.unlink()
    if ending and not (video.is_live and isinstance(ending, KeyboardInterrupt)):
        raise ending
    if lost_at is not None:
        raise BindweedError(
            f"{video.name}: lost the ground's motion by frame {lost_at + 1:,}, so each frame has its boxes, "
            f"but the plants cannot be counted. {CURE}"
        )


def _line(frame: Frame, tracks: Tracks, names: Names) -> str:
    objects = [
        {
            "track_id": track,
            "class_id": class_id,
            "name": names[class_id],
            "relative_coordinates": dict(zip(("center_x", "center_y", "width", "height"), box, strict=True)),
            "confidence": score,
        }
        for track, class_id, box, score in zip(
            tracks.ids.tolist(),
            tracks.classes.tolist(),
            tracks.cxcywh.round(6).tolist(),
            tracks.scores.round(6).tolist(),
            strict=True,
        )
    ]
    return json.dumps({"frame_id": frame.number + 1, "time_s": round(frame.time_s, 4), "objects": objects}) + "\n"
