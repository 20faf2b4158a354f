"""Input validation, label encoding, scaling and splitting."""
