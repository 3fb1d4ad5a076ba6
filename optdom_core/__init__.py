"""Specs, records and the store; losses, networks and probes. Imports neither Ray nor MLflow."""

__version__ = "0.1.0"
