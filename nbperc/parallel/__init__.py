"""Thread and process pools. No result depends on the number of workers."""
