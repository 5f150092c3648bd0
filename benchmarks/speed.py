"""bindweed and its peers on the same inputs, in one run.

python benchmarks/speed.py FOLDER PEERS [ROW...]
"""

import compileall
import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import inputs
from inputs import BINDWEED, run

from bindweed_cli.darknet.network import read_network
from bindweed_cli.model.record import Record, stamp_cfg

HERE = Path(__file__).resolve().parent
FASTEST = HERE.parent.parent / "shared/darknet/models/yolo-fastest-1.1/yolo-fastest-1.1.cfg"
PEERS = {"float": "YOLO26n", "int8": "YOLO26n in INT8"}


def row(work: str, against: str, ours: float, theirs: float, unit: str = "ms") -> None:
    print(f"| {work} | {ours:.3g} {unit} | {against} | {theirs:.4g} {unit} | {theirs / ours:.2f}x |", flush=True)


class Bench:
    def __init__(self, folder: Path, peers: Path) -> None:
        self.folder, self.peers = folder.resolve(), peers.resolve()
        self.photo = inputs.photos(folder, 100, 1200) / "000000.jpg"

    def call(self, environment: str | None, *job: object) -> inputs.Cost:
        python = self.peers / environment / "bin/python" if environment else sys.executable
        return run(python, HERE / "peers.py", *job, cwd=self.folder)

    def timed(self, environment: str | None, *job: object) -> Any:
        return json.loads(self.call(environment, *job).output.splitlines()[-1])

    def bindweed(self, *arguments: object, repeats: int = 1) -> inputs.Cost:
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        return run(BINDWEED, *arguments, cwd=self.folder, repeats=repeats)

    def folders(self) -> None:
        # Our whole process is timed, start-up included; the peer only once it is loaded and warm.
        for width, different, count, few, pictures in (
            (1200, 20, 2000, 300, False),
            (1200, 20, 2000, 300, True),
            (6000, 4, 200, 20, False),
        ):
            call = ["detect", inputs.photos(self.folder, count, width, different), "--out", "out"]
            call += [] if pictures else ["--no-images"]
            ours = 1000 * self.bindweed(*call).seconds / count
            work = f"A folder of {width}x{width * 2 // 3} JPEGs{', with pictures' * pictures}, each"
            photos = inputs.photos(self.folder, few, width, different)
            for precision, peer in PEERS.items():
                row(
                    work,
                    peer,
                    ours,
                    1000 / self.timed("ultralytics", "ultralytics_folder", photos, pictures, precision),
                )

    def overhead(self) -> None:
        photos = inputs.photos(self.folder, 2000, 1200, 20)
        call, least = (
            ("detect", photos, "--out", "out", "--no-images"),
            self.timed(None, "decoding_and_network", photos),
        )
        against = "decoding and the network alone"
        row("A folder of 1200x800 JPEGs, each", against, self.bindweed(*call).seconds / 2, least)
        row("The same, replacing its results", against, run(BINDWEED, *call, cwd=self.folder).seconds / 2, least)

    def frame(self) -> None:
        ours = self.timed(None, "bindweed_frame", self.photo, "beet-int8", 1000)
        for precision, peer in PEERS.items():
            theirs = self.timed("ultralytics", "ultralytics_frame", self.photo, precision)
            for quantile in ours:
                row(f"One frame in memory, {quantile}", peer, ours[quantile], theirs[quantile])
        with_masks = self.timed(None, "bindweed_masks", self.photo, "beet-int8", 500)
        row("One frame with its masks, p50", "without them", with_masks["p50"], ours["p50"])

    def darknet_models(self) -> None:
        for name in ("tiny", "proposed"):
            cfg = inputs.untrained(self.folder, name) / "net.cfg"
            self.bindweed("export", cfg, "-o", "int8.onnx", "--int8", inputs.photos(self.folder, 4, 1200))
            ours, int8 = (
                self.timed(None, "bindweed_frame", self.photo, model, 60)["p50"] for model in (cfg, "int8.onnx")
            )
            theirs = self.timed("opencv4", "opencv_frame", self.photo, cfg, 608)["p50"]
            row(f"`{name}.cfg`, frame to boxes", "OpenCV 4.14 DNN", ours, theirs)
            row("The same, INT8", "OpenCV 4.14 DNN", int8, theirs)
            self._against_darknet("The same, float", cfg, ours)
        if FASTEST.exists():
            ours = self.timed(None, "bindweed_frame", self.photo, FASTEST, 100)["p50"]
            row(
                "Yolo-Fastest 1.1",
                "OpenCV 4.14 DNN",
                ours,
                self.timed("opencv4", "opencv_frame", self.photo, FASTEST, 320)["p50"],
            )
            self._against_darknet("The same", FASTEST, ours)
        # Both as `bindweed train` leaves them: on the fast path, and at the same size.
        (stamped := self.folder / "stamped.cfg").write_text(
            stamp_cfg(cfg.read_text().replace("letter_box=0", "letter_box=1"), Record.of(read_network(cfg), ()))
        )
        self.bindweed("export", stamped, "--weights", cfg.with_suffix(".weights"), "--size", 512, "-o", "float.onnx")
        swift, proposed = (
            self.timed(None, "bindweed_frame", self.photo, model, 200)["p50"] for model in ("beet", "float.onnx")
        )
        row("The bundled model in float, frame to boxes", "`proposed`, also float and at 512", swift, proposed)

    def _against_darknet(self, work: str, cfg: Path, ours: float) -> None:
        if shutil.which("darknet"):
            shutil.copytree("/usr/share/darknet/data", self.folder / "data", dirs_exist_ok=True)
            (self.folder / "a.data").write_text("names=data/coco.names\n")
            (single := self.folder / "single.cfg").write_text(
                re.sub(r"(?m)^(batch|subdivisions) *=.*", r"\1=1", cfg.read_text())
            )
            printed = run(
                "darknet",
                "detector",
                "test",
                "a.data",
                single,
                cfg.with_suffix(".weights"),
                self.photo,
                "-out",
                "darknet",
                cwd=self.folder,
            ).output
            row(
                work,
                "Debian's Darknet, forward pass",
                ours,
                1000 * float(re.search(r"Predicted in ([\d.]+)", printed)[1]),
            )

    def start(self) -> None:
        imports = 1000 * run(sys.executable, "-c", "import numpy, cv2, onnxruntime", repeats=15).seconds
        against = "importing numpy, cv2, onnxruntime"
        row(
            "`bindweed detect img.jpg`, whole process",
            against,
            1000 * self.bindweed("detect", self.photo, "--out", "out", repeats=15).seconds,
            imports,
        )
        row("`bindweed --help`", against, 1000 * self.bindweed("--help", repeats=15).seconds, imports)

    def scoring(self) -> None:
        made = inputs.scored_set(self.folder, 5000)
        files, folders = (("--gt", made / f"gt{suffix}", "--pred", made / f"pred{suffix}") for suffix in (".json", ""))
        ours = self.bindweed("map", *files, "--protocol", "coco", "--json", repeats=3)
        slow, fast = (
            self.call("ultralytics", "coco", name, made / "gt.json", made / "pred.json")
            for name in ("pycocotools", "hotcoco")
        )
        if abs(json.loads(ours.output)["map"] - float(slow.output.split()[-1])) > 1e-6:
            sys.exit("bindweed and pycocotools disagree.")
        row(
            "`map --protocol coco`, 5,000 photos, 300,000 detections",
            "pycocotools",
            ours.seconds,
            slow.seconds,
            "s",
        )
        row("The same, mAP50", "hotcoco", self.bindweed("map", *files, repeats=3).seconds, fast.seconds, "s")
        row(
            "The same, from label folders",
            "hotcoco",
            self.bindweed("map", *folders, repeats=3).seconds,
            fast.seconds,
            "s",
        )

    def synthesis(self) -> None:
        sources = inputs.photos(self.folder, 77, 1200, 77, 1)
        encoding = self.timed(None, "encode_jpegs", sources / "000000.jpg", 2271)
        for recipe in ("paper", "field"):
            ours = self.bindweed("synth", sources, "--recipe", recipe, "--count", 2271, "--out", "out").seconds
            row(
                f"`synth --recipe {recipe}`, 2,271 images at 1200x800",
                "encoding them on one core",
                ours,
                encoding,
                "s",
            )

    def survey(self) -> None:
        mosaic = inputs.mosaic(self.folder, 24_000) / "field.tif"
        ours = self.bindweed("survey", mosaic, "--model", "beet-int8", "--out", "out")
        square = inputs.photos(self.folder, 1, 512) / "000000.jpg"
        theirs = self.timed(None, "bindweed_frame", square, "beet-int8", 500)["p50"] / (512 * 341 / 1e6)
        work = f"`survey`, 24,000 px square, in {ours.megabytes:.0f} MB, per megapixel"
        row(work, "the detector on frames in memory", 1000 * ours.seconds / 576, theirs)
        folder = self.bindweed("detect", inputs.photos(self.folder, 2000, 512), "--out", "out", "--no-images")
        row(
            "The same",
            "`detect` on 512 px JPEGs",
            1000 * ours.seconds / 576,
            folder.seconds / 2 / (512 * 341 / 1e6),
        )

    def labels(self) -> None:
        made = inputs.label_files(self.folder, 100_000)
        reading = min(self.call(None, "read_labels", made).seconds for _ in range(2))
        for command in (["anchors"], ["data", "check", "--labels-only"]):
            row(
                f"`{' '.join(command)}`, 100,000 label files",
                "reading them",
                self.bindweed(*command, made).seconds,
                reading,
                "s",
            )


if __name__ == "__main__":
    compileall.compile_dir(HERE.parent / "bindweed_cli", quiet=1)  # as installing does
    bench = Bench(Path(sys.argv[1]), Path(sys.argv[2]))
    print("| Work | bindweed | Against | Its time | Speed ratio |\n|---|---|---|---|---|")
    for name in sys.argv[3:] or (
        "folders",
        "overhead",
        "frame",
        "darknet_models",
        "start",
        "scoring",
        "synthesis",
        "labels",
        "survey",
    ):
        getattr(bench, name)()
