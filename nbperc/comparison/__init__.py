"""Comparison of several learners on the same data, seeds and budget."""
