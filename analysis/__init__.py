"""Selection, tables, plots and MLflow. Nothing here imports torch, so that printing a table is quick."""

from .frames import load_checkpoints, load_predictions, load_results

__all__ = ["load_checkpoints", "load_predictions", "load_results"]
