"""Helpers that depend on no other part of nbperc: atomic writes, options, memory checks, formatting and plot style."""
