from bindweed_cli.field.tiles import GeoImage as GeoImage
