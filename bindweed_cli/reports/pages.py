"""HTML pages that need no other file, from the templates beside this module. They escape users' text."""

from base64 import b64encode

from bindweed_cli.core.errors import plural

REPORT = "report.html"


def render(template: str, **values: object) -> bytes:
    import jinja2  # commands that write no page never wait for it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bindweed_cli.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(cell=cell_text, data_url=_data_url, plural=plural, number=format)
    return environment.get_template(template).render(values).encode(errors="replace")


def cell_text(value: object) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def _data_url(picture: bytes) -> str:
    kind = {b"\x89": "png", b"<": "svg+xml"}.get(picture[:1], "jpeg")
    return f"data:image/{kind};base64,{b64encode(picture).decode()}"
