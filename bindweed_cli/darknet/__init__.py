"""Darknet's files: cfg text, networks, weights and .data."""
