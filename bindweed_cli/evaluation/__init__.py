"""Workflows that measure a model on a labelled set."""
