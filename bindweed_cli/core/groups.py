"""Things joined in pairs, as groups."""

import math

import numpy as np

from bindweed_cli.core.boxes import Ints


class Groups:
    def __init__(self, count: int) -> None:
        self._leaders, self._sizes = list(range(count)), [1] * count

    def join(self, first: int, second: int, most: float = math.inf) -> None:
        """Join two members' groups, unless that would make one larger than `most`."""
        first, second = self._leader(first), self._leader(second)
        if first != second and self._sizes[first] + self._sizes[second] <= most:
            self._leaders[second] = first
            self._sizes[first] += self._sizes[second]

    def numbers(self) -> Ints:
        """Return each member's group, counted from 0."""
        leaders = np.array([self._leader(one) for one in range(len(self._leaders))], np.int64)
        return np.unique(leaders, return_inverse=True)[1]

    def _leader(self, member: int) -> int:
        while self._leaders[member] != member:
            self._leaders[member] = self._leaders[self._leaders[member]]
            member = self._leaders[member]
        return member
