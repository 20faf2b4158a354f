"""Time nbperc and other libraries (its peers) on the same workloads: `python -m benchmarks.peers`.

Each library has an adapter module and runs in its own worker process. Adapters import their library lazily, so that a
worker loads only the library that it times, and a missing library raises ImportError only when it is used.
"""
