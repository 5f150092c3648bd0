"""Tables that say which colour, or which value, each class has in a set's masks."""

import re
from pathlib import Path
from typing import NamedTuple

from bindweed_cli.core.errors import BindweedError
from bindweed_cli.core.files import read_text
from bindweed_cli.core.names import Names, checked_names
from bindweed_cli.datasets.dataset import UNKNOWN

TABLE_FILES = (
    "colours.txt", "colours.csv", "colors.txt", "colors.csv", "labelmap.txt", "label_colors.txt", "class_dict.csv",
    "_classes.csv",
)  # fmt: skip
_NOT_PLANTS = {
    **dict.fromkeys(("background", "soil", "ground"), 0),
    **dict.fromkeys(("void", "ignore", "unlabeled", "unlabelled"), UNKNOWN),
}
_GAP = r"""[\s,;:"()|]"""
_COLOUR = rf"(?:#(?P<hex>[0-9a-fA-F]{{6}})|(?P<r>\d{{1,3}}){_GAP}+(?P<g>\d{{1,3}}){_GAP}+(?P<b>\d{{1,3}}))"
_NAME = r"(?P<name>[^\W\d].*?)"
_ROWS = [
    re.compile(rf"{_GAP}*{first}{_GAP}+{second}{_GAP}*")
    for first, second in ((_NAME, _COLOUR), (_COLOUR, _NAME), (r"(?P<value>\d{1,5})", _NAME))
]
_LONGEST_ROW = 200


class MaskTable(NamedTuple):
    path: Path
    entries: dict[int, str]  # by value, or by colour as 0xRRGGBB
    by_colour: bool

    @property
    def names(self) -> Names:
        return tuple(dict.fromkeys(name for name in self.entries.values() if _plain(name) not in _NOT_PLANTS))

    def values(self, names: Names) -> dict[int, int]:
        """Return what each code means in a set with these classes. Black is soil, unless the table says otherwise."""
        values = {0: 0}
        for code, name in self.entries.items():
            values[code] = names.index(name) + 1 if name in names else _NOT_PLANTS[_plain(name)]
        return values


def _plain(name: str) -> str:
    return name.strip("_").lower()


def read_mask_table(path: Path) -> MaskTable | None:
    """Read rows of a name and its colour, or of a value and its name. Titles, headers and comments have neither."""
    entries: dict[int, str] = {}
    by_colour = False
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = " ".join(line.split())[:_LONGEST_ROW]
        match = next(filter(None, (row.fullmatch(line) for row in _ROWS)), None)
        if not match:
            continue
        by_colour = "value" not in match.groupdict()
        if not by_colour:
            code = int(match["value"])
        elif match["hex"]:
            code = int(match["hex"], 16)
        elif max(int(match[channel]) for channel in "rgb") < 256:
            code = int(match["r"]) << 16 | int(match["g"]) << 8 | int(match["b"])
        else:
            raise BindweedError(f"{path}:{number}: a colour's parts go from 0 to 255.")
        (name,) = checked_names([match["name"]], path)
        if entries.setdefault(code, name) != name:
            raise BindweedError(f"{path}:{number}: {name} and {entries[code]} cannot be told apart in a mask.")
    return MaskTable(path, entries, by_colour) if entries else None
