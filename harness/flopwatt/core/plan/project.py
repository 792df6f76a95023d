"""The folders that a user's project keeps its code in, so that it need not be installed."""

import os
import sys
from pathlib import Path

_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")


def source_folders(folder: Path) -> list[Path]:
    """`src` and the top of each project that holds `folder`, innermost first, up to its repository.

    Where nothing marks a project, its top is the current folder if that holds `folder`.
    """
    tops = []
    for place in (folder, *folder.parents):
        marks = [name for name in _MARKERS if os.path.lexists(place / name)]
        if marks:
            tops.append(place)
        if ".git" in marks:
            break
    if not tops:
        here = Path.cwd().resolve()
        tops = [here if folder.is_relative_to(here) else folder]
    return [each for top in tops for each in (top / "src", top)]


def make_importable(*folders: Path) -> None:
    """Last on the path: an installed build wins, and a file called torch.py hides no runtime."""
    sys.path += [each for each in dict.fromkeys(map(str, folders)) if each not in sys.path]
