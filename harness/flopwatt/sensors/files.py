"""Reads a sensor's sysfs files. Unlike `hardware.sysfs`, these say why a read failed."""

import os
from pathlib import Path

from flopwatt.schema.power import Source
from flopwatt.sensors.base import Absence, Channel, SensorError


class Denied(SensorError):
    """The file is there, and this user may not read it."""


def _label(file: Path) -> str:
    # Reasons go into run files, so they must not contain the user's paths.
    return f"{file.parent.name}/{file.name}"


def chunk(file: Path, size: int = 64, offset: int = 0) -> bytes:
    """Read bytes, reopening the file each time so that its disappearance is noticed."""
    try:
        descriptor = os.open(file, os.O_RDONLY)
        try:
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)
    except PermissionError as error:
        raise Denied(f"no permission to read {_label(file)}") from error
    except OSError as error:
        raise SensorError(f"cannot read {_label(file)}: {error.strerror}") from error


def integer(file: Path) -> int:
    try:
        return int(chunk(file))
    except ValueError:
        raise SensorError(f"{_label(file)} holds no number") from None


def count(file: Path) -> int:
    """An energy counter's value."""
    value = integer(file)
    # Drivers write all ones, signed or not, for "unknown".
    if not 0 <= value < 2**63 - 1:
        raise SensorError(f"{_label(file)} holds no valid count")
    return value


def optional(file: Path) -> int | None:
    """The number, or None. For clocks and temperatures, which must not fail an energy reading."""
    try:
        return integer(file)
    except SensorError:
        return None


def absence(error: SensorError, source: Source, files: str) -> Absence:
    """`files` is a shell pattern for what the sensor must be allowed to read."""
    remedy = f"Run as root, or allow it until the next boot: sudo chmod a+r {files}"
    denied = isinstance(error, Denied)
    return Absence(reason=str(error), remedy=remedy if denied else None, source=source)


def tried(channel: Channel, files: str) -> Channel | Absence:
    """The channel, if a first reading succeeds."""
    try:
        channel.read()
    except SensorError as error:
        return absence(error, channel.source, files)
    return channel


def bound_to(sysfs: Path, driver: str) -> list[Path]:
    """The folders of the PCI functions that a driver runs, in PCI order."""
    if not (sysfs / "bus/pci/drivers" / driver).exists():
        return []
    links = sorted((sysfs / "bus/pci/devices").glob("*/driver"))
    return [link.parent for link in links if link.resolve().name == driver]
