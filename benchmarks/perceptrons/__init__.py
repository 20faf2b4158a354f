"""The measurements in docs/benchmarks.md. Run a module with `python -m benchmarks.perceptrons.NAME`."""
