"""Replications of published experiments, each with its authors' protocol. docs/benchmarks.md discusses the results."""
