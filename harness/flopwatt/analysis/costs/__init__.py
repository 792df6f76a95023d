"""What work costs on a device, by the prices in the user's costs file."""

from flopwatt.analysis.costs.busy import cost_per_million, require_price
from flopwatt.analysis.costs.prices import Hardware, hardware_of

__all__ = ["Hardware", "cost_per_million", "hardware_of", "require_price"]
