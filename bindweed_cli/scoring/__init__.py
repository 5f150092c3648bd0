"""Detections measured against labels."""
