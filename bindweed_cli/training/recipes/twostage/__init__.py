"""Training the second paper's detector and its ELM."""
