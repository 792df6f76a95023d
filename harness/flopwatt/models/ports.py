"""How each input of a case is filled. The main process imports this."""

from msgspec import Struct

Numbers = tuple[int | float, ...]
# The span that holds only ones.
ONES = (1, 2)


class Port(Struct, frozen=True, kw_only=True):
    """An input or an output."""

    name: str
    # As NumPy names it.
    dtype: str
    shape: tuple[int, ...]
    # Generated values are whole numbers from the first up to the second. None for normal ones.
    span: tuple[int, int] | None = None
    # In place of normal values: even ones between these, which a quantised input can hold.
    interval: tuple[float, float] | None = None
    # In place of generated values: these, repeated to fill the shape.
    fill: Numbers | None = None
    # For a variant's input: the original's name for it, which is the one that --inputs uses.
    source: str | None = None
    # Where the original has its channels elsewhere: its axis for each of this input's.
    axes: tuple[int, ...] | None = None
