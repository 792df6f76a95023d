"""The limits on fidelity, which every command that recommends a version takes."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from flopwatt.schema.fidelity import FidelityLimits


@dataclass(frozen=True, kw_only=True)
class LimitOptions:
    """An option group. Each field is named as in `FidelityLimits`."""

    min_cosine: Annotated[
        str | None,
        Option(
            metavar="0.99", help="Recommend only versions of a model this close to its original."
        ),
    ] = None
    max_kl: Annotated[
        str | None,
        Option(
            metavar="0.05",
            help="Recommend only versions of a language model this close to it, in nats.",
        ),
    ] = None
    min_top1: Annotated[
        str | None,
        Option(
            metavar="99%", help="Recommend only those that pick the original's class this often."
        ),
    ] = None

    def limits(self) -> "FidelityLimits | None":
        """None if no limit was given. Raises `UserError`."""
        from flopwatt.analysis.fidelity import limits_from

        return limits_from(**asdict(self))
