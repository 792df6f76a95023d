"""When a call counts as having run in int8."""


def ran_in_integers(integer: int, products: int, mixed: bool) -> bool:
    """Every product must have had an integer kernel, or half of them with `ModelJob.mixed`."""
    return integer > 0 and integer >= (products / 2 if mixed else products)
