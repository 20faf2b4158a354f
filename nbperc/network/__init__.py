"""A feed-forward network with a flat weight vector: its architecture, its losses, and the objective for solvers."""
