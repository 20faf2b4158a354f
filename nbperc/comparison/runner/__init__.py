"""Planning, tuning and executing the runs of a study."""
