"""Training with torch, which the `train` extra installs."""
