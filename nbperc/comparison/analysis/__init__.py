"""Metrics, statistical tests and rankings, computed from a study's records."""
