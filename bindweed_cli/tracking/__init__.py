"""The ground's motion in a video, and plants followed from frame to frame."""
