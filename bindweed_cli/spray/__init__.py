"""From a camera's frames to valves."""
