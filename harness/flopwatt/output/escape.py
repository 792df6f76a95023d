"""Escapes users' text, so that no terminal, Markdown page or spreadsheet interprets it."""

import re
import unicodedata

# Controls, direction overrides and other invisible formatting, and lone surrogates.
_UNSAFE = ("Cc", "Cf", "Cs")
# An underscore inside a word means nothing to Markdown; `$` starts mathematics on GitHub.
_MARKUP = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# Text that would notify someone or become a link. A backslash does not prevent that, because
# GitHub and GitLab look for it after rendering. An invisible word joiner does.
_LINKED = re.compile(
    r"@(?=[\w\\])|\\#(?=\d)|!(?=\d)|\bGH-(?=\d)|:(?=//)|\bwww(?=\.)", re.IGNORECASE
)
_WORD_JOINER = "&#8288;"


def plain(text: str) -> str:
    """One line that is safe on a terminal: line breaks become spaces, and controls are escaped."""
    if text.isprintable():
        return text
    line = re.sub(r"[\t\n\r\u2028\u2029]+", " ", text)
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _UNSAFE else c for c in line)


def markdown(text: str) -> str:
    """Text that Markdown shows as it is, in a table's cell too. It notifies nobody."""
    inert = _MARKUP.sub(r"\\\g<0>", plain(text)).translate(_ENTITIES)
    return _LINKED.sub(rf"\g<0>{_WORD_JOINER}", inert)


def spreadsheet(text: str) -> str:
    """Text that a spreadsheet does not take for a formula."""
    line = plain(text)
    return f"'{line}" if line.lstrip().startswith(("=", "+", "-", "@")) else line
