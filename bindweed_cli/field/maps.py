"""Maps for reports, as PNG bytes, in metres with north up."""

from collections.abc import Mapping

import shapely
from matplotlib.patches import Patch
from shapely.plotting import patch_from_polygon

from bindweed_cli.core.boxes import Floats
from bindweed_cli.field.ground import Geometry, polygons
from bindweed_cli.reports.charts import add_legend, new_figure, png


def draw_map(areas: Mapping[str, tuple[Geometry, str]], points: Mapping[str, tuple[Floats, str]]) -> bytes:
    """Draw named areas, then named points, each with its colour."""
    figure, axes = new_figure(size=(9, 7))
    marks = []
    for shape, colour in areas.values():
        if len(parts := polygons(shape)):
            axes.add_patch(
                patch_from_polygon(shapely.multipolygons(shapely.orient_polygons(parts)), facecolor=colour, linewidth=0)
            )
        marks.append(Patch(color=colour))
    size = 5 if sum(len(one) for one, _ in points.values()) < 3000 else 1.5
    for places, colour in points.values():
        marks += axes.plot(*places.T, ".", color=colour, markersize=size, markeredgewidth=0)
    axes.autoscale()
    axes.set(aspect="equal", xlabel="metres east", ylabel="metres north")
    add_legend(axes, marks, [*areas, *points], loc="upper left", bbox_to_anchor=(1, 1), markerscale=12 / size)
    return png(figure)
