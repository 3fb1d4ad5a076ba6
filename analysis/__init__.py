"""Selection, tables, figures and MLflow. Imports no torch, so that a table is quick."""
