"""The grid, the launcher and the command line."""

from .from_python import sweep

__all__ = ["sweep"]
