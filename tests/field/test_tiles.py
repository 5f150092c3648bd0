import numpy as np
import pytest
import shapely
from field_samples import UTM, WEEDS, geotiff, ground
from samples import blob_model

from bindweed_cli import load
from bindweed_cli.field.mosaics import open_mosaic
from bindweed_cli.field.tiles import Tiles


def test_tiles_over_an_area_hold_its_ground_once_and_its_plants():
    mosaic, detector = open_mosaic(geotiff(ground(6000, 800))), load(blob_model(mm_per_pixel=2))
    corners = [(604, 8), (5900, 8), (5900, 790), (604, 790), (700, 400)]
    plot = shapely.Polygon([UTM[1] @ corner for corner in corners])
    area = mosaic.to_pixels(plot, UTM[0])
    tiles = Tiles.over(mosaic, detector.record, area)
    assert len(list(tiles)) == 3
    assert sum(tile.mask(area).sum() * tile.pixel_m2 for tile in tiles) == pytest.approx(plot.area, rel=0.002)
    boxes = tiles.merge([detector.at_size(tile.size)(tile.read()[0]) for tile in tiles])
    assert np.sort(boxes.cxcywh[:, 0]) * 6000 == pytest.approx(WEEDS[1:, 0], abs=4)
