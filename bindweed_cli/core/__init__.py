"""What every other part stands on: boxes, names, errors, files and threads."""
