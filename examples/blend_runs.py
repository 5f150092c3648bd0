"""Blend a run's weights with those that it started from. The blend can suit other fields better than either.

python examples/blend_runs.py START RUN SHARE OUT

SHARE, from 0 to 1, is the run's.
"""

import sys
from dataclasses import replace
from pathlib import Path

from bindweed_cli.core.outputs import OutputFolder
from bindweed_cli.darknet.weights import ConvolutionWeights
from bindweed_cli.model.locating import read_darknet_model


def main(start_folder: Path, run_folder: Path, share: float, out: Path) -> None:
    start, run = (read_darknet_model(folder / "best.cfg") for folder in (start_folder, run_folder))

    def blend(earlier, later):
        return None if earlier is None else (1 - share) * earlier + share * later

    layers = {
        index: ConvolutionWeights(*map(blend, start.weights.convolutions[index], layer))
        for index, layer in run.weights.convolutions.items()
    }
    model = replace(run, weights=replace(run.weights, convolutions=layers))
    threshold = round(blend(start.record.threshold, run.record.threshold), 2)
    folder = OutputFolder(out, "blend")
    for suffix, content in model.files(threshold).items():
        folder.write(f"best{suffix}", content)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]), Path(sys.argv[4]))
