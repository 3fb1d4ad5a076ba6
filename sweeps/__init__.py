"""The grid, the launcher and the command line."""
