"""`detector demo` beside OpenCV 4.14's Darknet loader, on one model and one video.

python benchmarks/demo.py FOLDER PEERS [FRAMES]

PEERS/opencv4 is an environment with opencv-python-headless 4.14. Both sides are whole processes that decode every
frame, detect, and print the objects; the peer does so in the usual loop, with OpenCV's own threads.
"""

import sys
from pathlib import Path

import cv2

SHARED = Path(__file__).resolve().parents[2] / "shared/darknet"
FASTEST = SHARED / "models/yolo-fastest-1.1/yolo-fastest-1.1.cfg"
SIZE = (1280, 720)


def opencv_demo(cfg: str, side: str, video: str) -> None:
    model = cv2.dnn.DetectionModel(cv2.dnn.readNetFromDarknet(cfg, str(Path(cfg).with_suffix(".weights"))))
    model.setInputParams(1 / 255, (int(side), int(side)), swapRB=True)
    capture = cv2.VideoCapture(video)
    while capture.grab():
        classes, scores, _ = model.detect(capture.retrieve()[1], 0.25, 0.45)
        print("Objects:", *(f"{one}: {score:.0%}" for one, score in zip(classes, scores, strict=True)), sep="\n")


def write_video(path: Path, frames: int) -> None:
    """Pan across a photo."""
    photo = cv2.resize(cv2.imread(str(SHARED / "photos/dog.png")), (SIZE[0] + 200, SIZE[1]))
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, SIZE)
    for number in range(frames):
        left = abs(number % 400 - 200)
        video.write(photo[:, left : left + SIZE[0]].copy())
    video.release()


def main(folder: str, peers: str, frames: str = "600") -> None:
    import inputs  # the peer runs this file too, and has no bindweed

    work, peer = Path(folder).resolve(), Path(peers).resolve() / "opencv4/bin/python"
    work.mkdir(parents=True, exist_ok=True)
    (work / "none.data").write_text("")
    print("| Model | Frames | bindweed, frames a second | OpenCV 4.14 | Ratio | Objects found |\n" + "|---" * 6 + "|")
    for title, cfg, side, count in (
        ("Yolo-Fastest 1.1 at 320", FASTEST, 320, int(frames)),
        ("YOLOv3-tiny at 608, untrained", inputs.untrained(work, "tiny") / "net.cfg", 608, int(frames) // 3),
    ):
        write_video(work / "demo.mp4", count)
        call = ("detector", "demo", "none.data", cfg, cfg.with_suffix(".weights"), "demo.mp4", "-dont_show")
        ours = inputs.run(inputs.BINDWEED, *call, cwd=work)
        theirs = inputs.run(peer, Path(__file__).resolve(), "opencv", cfg, side, "demo.mp4", cwd=work)
        assert ours.output.count("Objects:") == theirs.output.count("Objects:") == count
        rates = f"{count / ours.seconds:.1f} | {count / theirs.seconds:.1f} | {theirs.seconds / ours.seconds:.2f}x"
        print(f"| {title} | {count} | {rates} | {ours.output.count('%')} and {theirs.output.count('%')} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "opencv":
        opencv_demo(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
