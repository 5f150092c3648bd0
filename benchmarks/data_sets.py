"""Figures on data sets: python benchmarks/data_sets.py outlines SET [PHOTOS], or memory SET COPIES."""

import resource
import sys
import time
from dataclasses import replace

import numpy as np

from bindweed_cli.datasets.loading import Reader
from bindweed_cli.datasets.outlines import drawn
from bindweed_cli.datasets.outlining import outlined
from bindweed_cli.datasets.overlaps import overlapping_photos


def outlines(path, photos=10):
    """Outline a set from its boxes alone, and compare each plant with the set's own outline."""
    truth = Reader().load([path])
    truth = truth.subset(np.isin(np.arange(len(truth.photos)), np.linspace(0, len(truth.photos) - 1, photos).round()))
    boxes = replace(truth, labels=replace(truth.labels, outlines=np.empty(len(truth.labels), object)))
    starts = []

    def timed(jobs):
        starts.append(time.perf_counter())
        return jobs

    found = outlined({"all": boxes}, "facebook/sam2.1-hiera-tiny", "cpu", timed)["all"].labels.outlines
    seconds, overlaps = time.perf_counter() - starts[0], []
    for photo, ours, theirs in zip(truth.labels.photos, found, truth.labels.outlines, strict=True):
        first, second = (drawn(one, truth.photos[photo].size()) for one in (ours, theirs))
        overlaps.append((first & second).sum() / max(1, (first | second).sum()))
    print(f"{len(found)} plants in {len(truth.photos)} photos, {found.astype(bool).sum()} outlined")
    print(
        f"median IoU {np.median(overlaps):.2f}, mean {np.mean(overlaps):.2f}; "
        f"{seconds / len(truth.photos):.1f} s a photo"
    )


def memory(path, copies):
    """Look for overlaps among many copies of each photo, as `data split` does."""
    paths = [photo.path for photo in Reader().load([path]).photos] * copies
    pairs = overlapping_photos(paths)
    print(f"{len(paths)} photos, {len(pairs)} pairs: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")


if __name__ == "__main__":
    {"outlines": outlines, "memory": memory}[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:]))
