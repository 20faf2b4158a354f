"""Validation of the regression gate: source mutations, and the margin of the convergence test."""
