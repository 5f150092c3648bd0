"""A video's results: a JSON line per frame, and an annotated copy."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import cv2

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.names import Names
from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.core.parallel import ordered_map
from bindweed_cli.detect.results import PhotoWork
from bindweed_cli.detect.tracking import Tracker, Tracks
from bindweed_cli.imaging.drawing import annotate
from bindweed_cli.imaging.images import size_of
from bindweed_cli.imaging.video import Frame, Video


def record(video: Video, work: PhotoWork, out: OutputFolder, name: str) -> Iterator[tuple[Frame, Tracks, Tracker]]:
    """Follow a video's plants and yield each frame's. What was recorded is kept if the source fails or is stopped."""
    out.claim([f"{name}.jsonl", f"{name}.mp4"][: 1 + work.pictures])
    names = work.detector.names
    tracker, writer, ending = Tracker(len(names)), None, None
    with out.drafts() as folder, closing(video.frames()) as frames:
        (lines_path := Path(folder, f"{name}.jsonl")).parent.mkdir(parents=True, exist_ok=True)
        # A camera's frames must not wait in a queue.
        detected = ordered_map(
            lambda frame: (frame, work.detector(frame.pixels, work.threshold)), frames, 0 if video.is_live else None
        )
        with lines_path.open("w") as lines:
            try:
                for frame, boxes in detected:
                    tracks = tracker.update(frame.pixels, boxes).clipped()
                    lines.write(_line(frame, tracks, names))
                    if work.pictures:
                        writer = writer or _writer(Path(folder, f"{name}.mp4"), video, frame)
                        writer.write(annotate(frame.pixels, tracks, names, legend=tracker.counts))
                    yield frame, tracks, tracker
            except (BindweedError, KeyboardInterrupt) as error:
                ending = error
            finally:
                if writer:
                    writer.release()
        if not lines_path.stat().st_size:
            lines_path.unlink()
    if ending and not (video.is_live and isinstance(ending, KeyboardInterrupt)):
        raise ending


def _writer(path: Path, video: Video, frame: Frame) -> cv2.VideoWriter:
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), video.rate, size_of(frame.pixels))
    if not writer.isOpened():
        raise BindweedError("This OpenCV cannot write MP4. Use --no-images.")
    return writer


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
