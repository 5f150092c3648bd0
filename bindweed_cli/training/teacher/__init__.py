"""The teacher: a slow model that learns a field from a few points, and labels its photos for a fast student."""
