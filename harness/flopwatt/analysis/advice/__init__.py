"""Which of the measured targets serves a rate within a p99, on how many devices, at what cost."""

from flopwatt.analysis.advice.choice import advise
from flopwatt.analysis.advice.records import Advice, Need, Option, Other, Power

__all__ = ["Advice", "Need", "Option", "Other", "Power", "advise"]
