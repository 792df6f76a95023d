"""Whether two runs were asked for the same cases."""

from collections.abc import Mapping
from pathlib import PureWindowsPath

from msgspec.structs import replace

from flopwatt.schema.run import Run


def selection_key(run: Run) -> str:
    """What was asked for, without the checkout's location and the order of flags."""
    selection = run.settings.selection
    if selection is None:
        return ""
    portable = replace(
        selection,
        what=_name(selection.what),
        inputs=selection.inputs and _name(selection.inputs),
        samples=selection.samples and _name(selection.samples),
        variants=_unordered(tuple(map(_name, selection.variants))),
        shapes=_each_unordered(selection.shapes),
        params=_each_unordered(selection.params),
        options=_each_unordered(selection.options),
        values=dict(sorted(selection.values.items())),
        precisions=_unordered(selection.precisions),
        backends=_unordered(selection.backends),
        devices=_unordered(selection.devices),
        caches=_unordered(selection.caches),
    )
    return repr(portable)


def _name(path: str) -> str:
    """What follows the last slash of either kind. A hub model's owner is part of its name."""
    return path if path.startswith("hf:") else PureWindowsPath(path).name


def _each_unordered(sweeps: Mapping[str, tuple[object, ...]]) -> dict[str, tuple[str, ...]]:
    return {name: _unordered(sweeps[name]) for name in sorted(sweeps)}


def _unordered(values: tuple[object, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(map(str, values))))
