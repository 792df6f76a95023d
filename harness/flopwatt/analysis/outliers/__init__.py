"""Names the devices of a fleet that are unlike their peers."""

from flopwatt.analysis.outliers.verdict import find_outliers

__all__ = ["find_outliers"]
