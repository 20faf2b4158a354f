"""The network training loop, its stop conditions, and restarts."""
