"""Finds backends, forms, workloads and sensors, built-in or not, through entry points."""

import re
from functools import cache
from importlib.metadata import EntryPoint, entry_points

BACKENDS = "flopwatt.backends"
FORMS = "flopwatt.forms"
SENSORS = "flopwatt.sensors"
WORKLOADS = "flopwatt.workloads"

# Releases went out with these names free, so another package may have taken them.
_GIVEN_UP = {
    BACKENDS: ("litert", "llamacpp"),
    FORMS: ("tflite", "collective"),
    WORKLOADS: (
        "linear",
        *("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "send_recv"),
    ),
}


@cache
def registered(group: str) -> dict[str, EntryPoint]:
    """A group's entry points by lower-case name, none of them loaded.

    Ours come first and win, but for the few names that they give up to a plugin.
    """
    found: dict[str, EntryPoint] = {}
    points = sorted(entry_points(group=group), key=lambda p: (not is_built_in(p), p.name))
    theirs = {point.name.lower() for point in points if not is_built_in(point)}
    given_up = theirs.intersection(_GIVEN_UP.get(group, ()))
    if group == BACKENDS and (form := registered(FORMS).get("tflite")) and not is_built_in(form):
        # Our LiteRT would be handed that form's cases, which it knows nothing of.
        given_up.add("litert")
    for point in points:
        if not (point.name in given_up and is_built_in(point)):
            found.setdefault(point.name.lower(), point)
    return found


def replaces_built_in(group: str, name: str) -> bool:
    """Whether a plugin has taken that name from one of ours."""
    point = registered(group).get(name)
    return name in _GIVEN_UP.get(group, ()) and point is not None and not is_built_in(point)


def is_built_in(point: EntryPoint) -> bool:
    return point.dist is not None and point.dist.name == "flopwatt"


def requirements(point: EntryPoint) -> list[str]:
    """The packages of the extra that has the plugin's name."""
    marker = re.compile(rf"""([\w.-]+).*;.*extra == ['"]{re.escape(point.name)}['"]""")
    declared = (point.dist.requires if point.dist else None) or []
    return [match[1] for line in declared if (match := marker.match(line))]
