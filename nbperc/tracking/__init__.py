"""Regression detection and history plots, computed from asv's benchmark results."""
