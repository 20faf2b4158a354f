"""The scikit-learn estimators for networks: parameter validation, scaling and the resolution of 'auto'."""
