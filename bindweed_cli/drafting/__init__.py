"""From unlabelled photos to the few worth labelling, with draft boxes."""
