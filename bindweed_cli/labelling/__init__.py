"""From unlabelled photos to a labelled set."""
