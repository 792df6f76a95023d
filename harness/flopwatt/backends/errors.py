"""Reads a runtime's error: its reason, and whether it is a refusal or a failure."""

import re

_WORDS = re.compile(
    r"un(?:implemented|supported)"
    r"|not[ _](?:yet |currently )?(?:implemented|supported)"
    r"|(?:not|n't|only) (?:currently )?support",
    re.IGNORECASE,
)
# cuDNN says "not supported" of a missing library or an old driver too.
_BROKEN_INSTALL = re.compile(r"NOT_SUPPORTED_(?:SUBLIBRARY|RUNTIME_PREREQUISITE|INCOMPATIBLE)")


def is_broken_install(reason: str) -> bool:
    return bool(_BROKEN_INSTALL.search(reason))


def is_refusal(error: Exception, reason: str) -> bool:
    """For runtimes with no error type for refusals. `reason` is as `first_line` gives it."""
    if is_broken_install(reason):
        return False
    return isinstance(error, NotImplementedError) or bool(_WORDS.search(reason))


def first_line(error: Exception) -> str:
    """The error's reason, without the advice and traces that follow it."""
    return str(error).strip().partition("\n")[0]
