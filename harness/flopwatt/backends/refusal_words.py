"""Tells a runtime's refusal from its failure, where it has no error type for that."""

import re

_WORDS = re.compile(
    r"un(?:implemented|supported)"
    r"|not[ _](?:yet |currently )?(?:implemented|supported)"
    r"|(?:not|n't|only) (?:currently )?support",
    re.IGNORECASE,
)


def is_refusal(error: Exception, reason: str) -> bool:
    """`reason` is the error's own words, without the advice and traces that follow them."""
    return isinstance(error, NotImplementedError) or bool(_WORDS.search(reason))
