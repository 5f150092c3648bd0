"""Maps: surveys and prescriptions, with the libraries of the `geo` extra."""
