"""Using the cores that this process really has."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TypeVar

import cv2

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def cores() -> int:
    """Count the usable cores, within the process's affinity and a container's CPU limit."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if _CONTAINER_QUOTA.exists():
        quota, period = _CONTAINER_QUOTA.read_text().split()
        if quota != "max":
            count = min(count, math.ceil(int(quota) / int(period)))
    return count


def ordered_map(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Generator[Result, None, None]:
    """Map on threads, in order, with a bounded number of results waiting.

    OpenCV and ONNX Runtime release the GIL. With no workers, the caller's thread does the work.
    """
    workers = cores() if workers is None else workers
    if not workers:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 4 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_streams(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Generator[Result, None, None]:
    """Do each photo's whole job on one core, so that its reading and writing overlap with the others' work."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        # The spare one runs while another waits for the GIL.
        yield from ordered_map(work, items, workers or cores() + 1)
    finally:
        cv2.setNumThreads(threads)


def threads_for(photos: int) -> int:
    """Return the threads for one inference: with enough photos, whole streams beat shared layers."""
    return max(1, cores() // max(1, photos))


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])
