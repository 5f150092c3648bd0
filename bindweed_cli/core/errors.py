"""The one error that users see, and the log that carries notes to them."""

import logging
from collections.abc import Sequence

notes = logging.getLogger("bindweed")


class BindweedError(Exception):
    """Bad input or a failure, told in a sentence or two that name the cause and the cure."""


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("x", "s")) else "s"
    return f"{count:,} {noun}{ending}"


def some_of(items: Sequence[str], shown: int = 3) -> str:
    """List the first few items, and count the rest."""
    rest = f" and {len(items) - shown:,} more" if len(items) > shown else ""
    return ", ".join(items[:shown]) + rest
