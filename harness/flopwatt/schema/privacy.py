"""Keeps the user's name and home folder out of run files."""

import getpass
import re
from pathlib import Path

# Without the look-behind, a long word would be scanned again from each of its letters.
_PATH = re.compile(r"(?<!\S)[^\s/\\]*[/\\]\S*")


def _user() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None


def _home() -> str | None:
    try:
        home = Path.home()
    except RuntimeError:
        return None
    return str(home) if home.name else None


def scrub(text: str) -> str:
    """`text` with the home folder as `~`, and the user's name in any path as `$USER`."""
    if home := _home():
        text = re.sub(rf"(?<![\w.-]){re.escape(home)}(?![\w.-])", "~", text)
    if user := _user():
        name = re.compile(rf"(?<![^\W_]){re.escape(user)}(?![^\W_])")
        text = _PATH.sub(lambda path: name.sub("$USER", path[0]), text)
    return text


def restore(path: str) -> str:
    """The path that `scrub` was given, for the same user."""
    if path.startswith("~") and (home := _home()):
        path = home + path[1:]
    return path.replace("$USER", _user() or "$USER")
