"""The same work as on local threads, on a Ray cluster."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.parallel import Item, Result, batched, in_streams

_ITEMS_PER_TASK = 4


def spread(
    work: Callable[[Item], Result], items: Iterable[Item], address: str | None, workers: int | None = None
) -> Iterator[Result]:
    """Map in order: on the cluster at `address` if there is one, and otherwise here."""
    return _on_ray(work, items, address) if address else in_streams(work, items, workers)


def _on_ray(work: Callable[[Item], Result], items: Iterable[Item], address: str) -> Iterator[Result]:
    import ray

    if address == "local":  # Ray would take it as an order to start a cluster that listens on every interface
        raise BindweedError(
            "--cluster needs the address of a running Ray cluster. Leave it out to work on this machine."
        )
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise BindweedError(f"No Ray cluster answers at {address}: {error}") from None
    try:
        # Ray runs a lost worker's tasks again. They write nothing, so that is harmless.
        task: Any = ray.remote(max_retries=10)(_do_all)
        stored = ray.put(work)
        ahead = 2 * int(ray.cluster_resources().get("CPU", 1))
        pending: deque[Any] = deque()
        for batch in batched(items, _ITEMS_PER_TASK):
            pending.append(task.remote(stored, batch))
            if len(pending) > ahead:
                yield from ray.get(pending.popleft())
        while pending:
            yield from ray.get(pending.popleft())
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        raise BindweedError(
            f"On the cluster: {cause} Every machine needs bindweed, and the files at the same paths."
        ) from None
    finally:
        ray.shutdown()


def _do_all(work: Callable[[Item], Result], items: list[Item]) -> list[Result]:
    return [work(item) for item in items]
