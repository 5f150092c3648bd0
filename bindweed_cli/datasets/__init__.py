"""Labelled photos in every supported form."""
