"""HTML pages that need no other file. Users' text is escaped here."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape

REPORT = "report.html"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem; color: #1c2420; }
h2 { margin-top: 2rem; } img { max-width: 100%; } .scroll { overflow-x: auto; } p { overflow-wrap: anywhere; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #d5dbd7; }
tr > :first-child { text-align: left; }
figure { margin: 1.2rem 0; } figure img { width: 49%; } figcaption { overflow-wrap: anywhere; }
.samples { display: flex; flex-wrap: wrap; gap: 0 1rem; }
.samples figure { width: 20rem; } .samples img { width: 100%; }
"""


def page(title: str, body: str) -> bytes:
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
    text = (
        f'<!doctype html>\n<html lang="en">{head}<style>{_STYLE}</style>\n<h1>{escape(title)}</h1>\n{body}\n</html>\n'
    )
    return text.encode(errors="replace")


def cell_text(value: object) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cells(tag: str, row: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell_text(value))}</{tag}>" for value in row) + "</tr>\n"

    return f'<div class="scroll"><table>{cells("th", header)}{"".join(cells("td", row) for row in rows)}</table></div>'


def picture(data: bytes, description: str) -> str:
    kind = "png" if data.startswith(b"\x89PNG") else "jpeg"
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{b64encode(data).decode()}">'


def figure(caption: str, *pictures: str) -> str:
    return f"<figure><figcaption>{escape(caption)}</figcaption>{' '.join(pictures)}</figure>"
