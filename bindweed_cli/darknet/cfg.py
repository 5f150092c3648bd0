"""cfg text: its sections, their typed values, and edits that leave the rest untouched."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bindweed_cli.core.errors import BindweedError

_TRAILING_COMMENT = re.compile(r"(#|;|//).*")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|$)")


class Option(NamedTuple):
    text: str
    line: int


@dataclass
class Section:
    """One `[kind]` block. It remembers which keys were read, so that the rest can be named."""

    kind: str
    source: str
    line: int
    options: dict[str, Option] = field(default_factory=dict)
    _read: set[str] = field(default_factory=set)

    def error(self, key: str | None, message: str) -> BindweedError:
        line = self.options[key].line if key in self.options else self.line
        return BindweedError(f"{self.source}:{line}: {message}")

    def unread(self) -> list[str]:
        return [key for key in self.options if key not in self._read]

    def word(self, key: str, default: str) -> str:
        self._read.add(key)
        return _TRAILING_COMMENT.sub("", self.options[key].text) if key in self.options else default

    def numbers(self, key: str) -> list[float]:
        text = self.word(key, "")
        try:
            values = [float(part) for part in text.rstrip(",").split(",")] if text else []
        except ValueError:
            values = [math.nan]
        if not all(map(math.isfinite, values)):
            raise self.error(key, f"{key}={text[:40]} must be written in numbers.")
        return values

    def integers(self, key: str) -> list[int]:
        values = self.numbers(key)
        if not all(value.is_integer() for value in values):
            raise self.error(key, f"{key}={self.word(key, '')} must be written in whole numbers.")
        return [int(value) for value in values]

    def number(self, key: str, default: float) -> float:
        values = self.numbers(key)
        if key in self.options and len(values) != 1:
            raise self.error(key, f"{key}={self.word(key, '')} must be one number, with no comma.")
        return values[0] if values else default

    def integer(self, key: str, default: int, least: int = 1, most: int = 2**31) -> int:
        value = self.number(key, default)
        if value != int(value) or not least <= value <= most:
            raise self.error(key, f"{key}={value:.12g} must be a whole number from {least} to {most:,}.")
        return int(value)

    def switch(self, key: str, default: bool = False) -> bool:
        return self.number(key, default) != 0


def encode_cfg(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def parse_sections(text: str, source: str, within: str | None = None) -> list[Section]:
    """Split text into sections. `within` names one that is open from the start, as in `.data`."""
    if "\0" in text:
        raise BindweedError(f"{source} is not UTF-8 text. If it is the right file, save it as UTF-8.")
    sections = [Section(within, source, 1)] if within else []
    for number, written in enumerate(_LINE.findall(text.removeprefix("\ufeff")), 1):
        line = "".join(written.split())
        if not line or line[0] in "#;":
            continue
        if line[0] == "[":
            sections.append(Section(_TRAILING_COMMENT.sub("", line).strip("[]"), source, number))
        elif "=" in line and sections:
            key, _, value = line.partition("=")
            sections[-1].options.setdefault(key, Option(value, number))  # Darknet keeps the first
        else:
            expected = "key=value" if sections else "[net]"
            raise BindweedError(f"{source}:{number}: expected {expected}, but found {written.strip()[:40]!r}.")
    return sections


def with_values(text: str, changes: Sequence[tuple[Section, Mapping[str, object]]]) -> str:
    """Set keys in sections parsed from `text`, keeping its spacing, comments and line ends."""
    lines = _LINE.findall(text)
    newline = "\r\n" if "\r\n" in text else "\n"
    for section, values in changes:
        for key, value in values.items():
            if key in section.options:
                index = section.options[key].line - 1
                lines[index] = re.sub(
                    r"(=[ \t]*)[^#;\r\n]*?([ \t]*(?:[#;\r\n]|$))", rf"\g<1>{value}\2", lines[index], count=1
                )
            else:
                heading = lines[section.line - 1].rstrip("\r\n")
                lines[section.line - 1] = f"{heading}{newline}{key}={value}{newline}"
    return "".join(lines)
