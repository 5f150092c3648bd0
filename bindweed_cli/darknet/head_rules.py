"""Darknet's rules for the sections that turn a grid of numbers into boxes."""

from bindweed_cli.core import limits
from bindweed_cli.darknet.cfg import Section
from bindweed_cli.darknet.decoding import Decoding
from bindweed_cli.darknet.earlier import Earlier
from bindweed_cli.darknet.layers import Head


def yolo(section: Section, earlier: Earlier) -> Head:
    """Build [yolo] or [Gaussian_yolo]."""
    anchors, gaussian = _anchors(section), section.kind == "Gaussian_yolo"
    mask = tuple(section.integers("mask") or range(len(anchors)))
    if not all(0 <= index < len(anchors) for index in mask):
        raise section.error("mask", f"mask= must name anchors from 0 to {len(anchors) - 1}.")
    classes = _classes(section, earlier, len(mask), 9 if gaussian else 5)
    decoding = Decoding(
        tuple(anchors[index] for index in mask),
        scale_xy=section.number("scale_x_y", 1),
        new_coords=not gaussian and section.switch("new_coords"),
        gaussian=gaussian,
    )
    betas = {"default": None, "greedynms": 0.6, "diounms": section.number("beta_nms", 0.6)}
    kind = section.word("nms_kind", "default")
    if kind not in betas:
        raise section.error("nms_kind", f"nms_kind={kind} is not supported. These are: {', '.join(betas)}.")
    return Head((earlier.last,), earlier.previous, classes, decoding, anchors, mask, betas[kind])


def region(section: Section, earlier: Earlier) -> Head:
    grid = earlier.previous
    across, down = earlier.input.width / grid.width, earlier.input.height / grid.height
    anchors = tuple((width * across, height * down) for width, height in _anchors(section))  # written in cells
    classes = _classes(section, earlier, len(anchors), 5)
    if not section.switch("softmax"):
        raise section.error("softmax", "[region] without softmax=1 gives scores that are not probabilities.")
    mask = tuple(range(len(anchors)))
    return Head((earlier.last,), grid, classes, Decoding(anchors, softmax=True), anchors, mask, None)


def _anchors(section: Section) -> tuple[tuple[float, float], ...]:
    count, values = section.integer("num", 1), section.numbers("anchors")
    if len(values) < 2 * count or min(values) <= 0:
        raise section.error("anchors", f"num={count} needs {count} width,height pairs above zero in anchors=.")
    return tuple((values[2 * index], values[2 * index + 1]) for index in range(count))


def _classes(section: Section, earlier: Earlier, anchors: int, box_values: int) -> int:
    """Return the count of classes, once the layer before is known to have the channels for them."""
    classes = section.integer("classes", 20, most=limits.CLASSES)
    given, needed = earlier.previous.channels, anchors * (box_values + classes)
    if given != needed:
        before = earlier.sections[-1] if earlier.sections else section
        raise before.error(
            "filters",
            f"filters={given}, but the [{section.kind}] layer on line {section.line} "
            f"needs {needed} ({anchors} anchors x ({box_values} + {classes} classes)).",
        )
    return classes
