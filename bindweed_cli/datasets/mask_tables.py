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
_COLOUR_ROWS = [re.compile(rf"{_GAP}*{row}{_GAP}*") for row in (f"{_NAME}{_GAP}+{_COLOUR}", f"{_COLOUR}{_GAP}+{_NAME}")]
_VALUE_ROW = re.compile(rf"(?P<value>\d{{1,5}}){_GAP}+{_NAME}{_GAP}*")
_COLUMNS = [{"name", "class", "class_name", "class_names", "label"}, {"r", "red"}, {"g", "green"}, {"b", "blue"}]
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
    by_colour = path.name != "_classes.csv"  # elsewhere, a number before a name is the class's and not a pixel's
    for number, line in enumerate(_in_usual_order(read_text(path).splitlines()), 1):
        line = " ".join(line.split())[:_LONGEST_ROW]
        match = next(filter(None, (row.fullmatch(line) for row in (_COLOUR_ROWS if by_colour else [_VALUE_ROW]))), None)
        if not match:
            continue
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


def _in_usual_order(lines: list[str]) -> list[str]:
    """Where a header names the columns, keep only the name, red, green and blue."""
    rows = [[cell.strip(' "') for cell in re.split(r"[,;\t]", line)] for line in lines]
    for row in rows[:10]:
        places = [next((at for at, cell in enumerate(row) if cell.lower() in titles), -1) for titles in _COLUMNS]
        if min(places) >= 0:
            return [" ".join(one[at].removesuffix(".0") for at in places if at < len(one)) for one in rows]
    return lines
