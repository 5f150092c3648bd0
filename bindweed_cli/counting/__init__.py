"""Counts and cover, per photo and per plot."""
