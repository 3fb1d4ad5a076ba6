"""Why a row scores as it does: its classes, its calibration, its selected trials and its mistakes."""
