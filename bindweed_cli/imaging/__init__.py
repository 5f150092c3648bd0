"""Photos, video frames, vegetation and drawing."""
