"""Selection, tables, figures and MLflow. Imports no torch, so that a table is quick."""

from .frames import load_checkpoints, load_results

__all__ = ["load_checkpoints", "load_results"]
