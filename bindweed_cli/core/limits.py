"""Sizes past which input is refused. docs/files.md states them for users."""

PHOTO_PIXELS = 250_000_000
LAYERS = 2_000
TENSOR_VALUES = 2**28
PARAMETERS = 400_000_000
NETWORK_SIDE = 8_192
CLASSES = 10_000
BOXES_PER_PHOTO = 100_000
SETTINGS_BYTES = 2**20  # cfg, .data, names and YAML
LABEL_BYTES = 2**24  # one photo's text or XML
INDEX_BYTES = 2**30  # a whole set's JSON or list of photos
WORKBOOK_BYTES = 2**26  # unpacked
ZIP_RATIO, ZIP_SPARE_BYTES = 100, 2**28  # a zip may unpack to its size times the first, plus the second
