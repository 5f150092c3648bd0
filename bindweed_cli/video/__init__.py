"""Moving pictures: frames, plants followed across them, and spray valves."""
