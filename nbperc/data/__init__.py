"""Named data sets: the bundled CSV files, small data sets from scikit-learn, and classic synthetic problems."""
