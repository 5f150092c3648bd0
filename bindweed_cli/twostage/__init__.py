"""Punithavathi et al. 2023: a Wiener filter, a multiscale Faster R-CNN, and an ELM tuned by Farmland Fertility."""
