"""Specs, records and the store; losses, networks and probes. Imports neither Ray nor MLflow."""
