"""An Intel NPU's energy counter, read from Platform Monitoring Technology. Its driver has none."""

from pathlib import Path

from flopwatt.hardware.sysfs import read
from flopwatt.schema.power import Reading, Scope, Source
from flopwatt.sensors.base import Absence, Channel, SensorError
from flopwatt.sensors.counter import Counter
from flopwatt.sensors.files import bound_to, chunk, tried

# Where the counter lies in a telemetry region, by the region's GUID.
_OFFSETS = {
    "0x130670b2": 0x628,  # Meteor Lake
    **dict.fromkeys(("0x1306a0b2", "0x1306a0b3", "0x1306a0b4"), 0x628),  # Arrow Lake
    "0x3072005": 0x5D0,  # Lunar Lake
    "0x3086000": 0x670,  # Panther Lake
    "0x308d000": 0x670,  # Wildcat Lake
}
# Joules in 18.14 fixed point: the low half of a 64-bit word.
_JOULES_PER_COUNT = 2.0**-14
_SPAN = 2**32
_WORD_BYTES = 8
_POLL_S = 0.05
# Intel states no update period. This one errs on the slow side.
_PERIOD_S = 0.1


def _channel(source: Source, telemetry: Path, offset: int) -> Channel | Absence:
    counter = Counter(_JOULES_PER_COUNT, _SPAN, name="the NPU's energy counter")

    def reading() -> Reading:
        word = chunk(telemetry, _WORD_BYTES, offset)
        # A device that is off the bus reads as all ones.
        if len(word) < _WORD_BYTES or word == b"\xff" * _WORD_BYTES:
            raise SensorError("the telemetry holds no energy count for the NPU")
        return Reading(joules=counter.joules(int.from_bytes(word, "little") % _SPAN))

    channel = Channel(source=source, read=reading, poll_s=_POLL_S)
    return tried(channel, f"/sys/class/intel_pmt/{telemetry.parent.name}/telem")


class IntelNpu:
    def open(self, sysfs: Path) -> list[Channel | Absence]:
        npus = bound_to(sysfs, "intel_vpu")
        if not npus:
            return [Absence(reason="no Intel NPU", present=False)]
        source = Source(
            name="intel_npu",
            sensor="intel_npu",
            scope=Scope.DEVICE,
            covers="the NPU, without memory",
            counter=True,
            period_s=_PERIOD_S,
            pci=npus[0].name,
            kinds=("npu",),
        )
        regions = sorted((sysfs / "class/intel_pmt").glob("telem*"))
        for region in regions:
            if offset := _OFFSETS.get(read(region / "guid")):
                return [_channel(source, region / "telem", offset)]
        if regions:
            reason = "the NPU's energy cannot be read: this CPU's telemetry layout is not known"
            return [Absence(reason=reason, source=source)]
        remedy = "Load its driver: sudo modprobe -a intel_vsec pmt_telemetry"
        return [Absence(reason="no PMT telemetry for the NPU", remedy=remedy, source=source)]


sensor = IntelNpu()
