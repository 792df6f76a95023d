import threading
from itertools import count

from msgspec.structs import replace

from flopwatt import Channel, Reading
from flopwatt.sensors.opening import open_all
from flopwatt.sensors.poller import Poller, PollingThread, now
from support.planted_sensors import steady
from support.shell import wait_until


def channel(name, read):
    return Channel(source=replace(steady.source, name=name), read=read, poll_s=0.001)


def test_a_plugin_that_fails_or_hangs_on_opening_stops_no_other():
    release, good = threading.Event(), channel("good", Reading)
    sensors = {"hung": release.wait, "bad": lambda: 1 / 0, "odd": lambda: [3], "ok": lambda: [good]}
    opened = open_all(sensors, timeout_s=0.5)
    release.set()
    assert opened["ok"] == [good]
    assert "no answer" in opened["hung"][0].reason
    assert "ZeroDivisionError" in opened["bad"][0].reason
    assert "failed to load" in opened["odd"][0].reason


def test_only_watched_sources_are_read_and_a_malformed_one_spoils_no_other():
    reads = {"good": Reading, "odd": lambda: 5.0, "unwatched": Reading}
    poller = Poller({"planted": [channel(*each) for each in reads.items()]})
    start_s = now()

    def series():
        return poller.take([*reads, "gone"], start_s, now(), 0).series

    poller.watch(["good", "odd"])
    wait_until(lambda: series()["good"].samples and series()["odd"].failure)
    poller.close()
    assert "malformed" in series()["odd"].failure
    assert (series()["good"].failure, series()["unwatched"].samples) == (None, ())
    assert "has gone" in series()["gone"].failure


def test_the_buffer_is_bounded_and_says_when_a_window_outgrew_it():
    loop, start_s = PollingThread(count().__next__, 0.001, kept=5), now()
    loop.wanted.set()
    wait_until(lambda: loop.between(start_s, now())[1])
    loop.wanted.clear()
    values, failure = loop.between(start_s, now() + 60)
    assert len(values) == 5 and "longer than" in failure
    assert loop.between(values[-1][0], now())[1] is None
