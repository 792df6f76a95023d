"""The tasks' connections, on loopback."""

import socket
from contextlib import closing
from dataclasses import replace

import pytest

from flopwatt.core.job.address import LOOPBACK, Address
from flopwatt.core.job.channel import Channel, Lost
from flopwatt.core.job.handshake import TaskListener, reach_leader
from flopwatt.core.job.launch import read_launch
from flopwatt.schema.errors import UserError
from support.jobs import srun_variables

ANY_PORT = Address(LOOPBACK, (0,))


@pytest.fixture
def job():
    launches = [read_launch(srun_variables(rank, "aab")) for rank in range(3)]
    arrived = {}
    listener = TaskListener(launches[0], ANY_PORT, arrived.__setitem__)
    yield launches, listener, arrived
    listener.close(0)
    for connection in arrived.values():
        connection.close()


def test_a_silent_stranger_another_job_and_a_repeated_rank_are_kept_out(job):
    launches, listener, arrived = job
    address = listener.address
    with socket.create_connection((LOOPBACK, address.ports[0])) as stranger:
        with pytest.raises(UserError, match="Rank 2 on b did not reach rank 0"):
            reach_leader(replace(launches[2], key="another job"), address, 0.05)
        reach_leader(launches[1], address, 10).close()
        with pytest.raises(UserError):
            reach_leader(launches[1], address, 0.05)
        stranger.sendall(b"GET / HTTP/1.1\r\n" * 4)
        assert listener.close(0.1) == [2]
    assert list(arrived) == [1]


def test_a_port_that_another_job_holds_is_passed_over(job):
    launches, theirs, _ = job
    ours, arrived = [replace(launch, size=2, key="ours") for launch in launches], {}
    with pytest.raises(UserError, match=r"cannot listen at 127\.0\.0\.1"):
        TaskListener(ours[0], theirs.address, arrived.__setitem__)
    listener = TaskListener(
        ours[0], Address(LOOPBACK, (*theirs.address.ports, 0)), arrived.__setitem__
    )
    both = Address(LOOPBACK, (*theirs.address.ports, *listener.address.ports))
    reach_leader(ours[1], both, 10).close()
    assert listener.close(10) == []
    arrived[1].close()
    assert theirs.close(0) == [1, 2]


@pytest.fixture
def ends():
    with (
        ANY_PORT.listen() as listener,
        socket.create_connection(listener.getsockname()) as near,
        listener.accept()[0] as far,
    ):
        yield near, far


def test_records_outlast_their_sender_and_a_quiet_task_is_not_a_lost_one(ends):
    near, far = (Channel(end, list[int], 1.0) for end in ends)
    assert far.receive(1.3) is None
    near.send(list(range(100_000)))
    near.close()
    assert far.receive(10) == list(range(100_000))
    for _ in range(2):
        with pytest.raises(Lost, match="has ended"):
            far.receive(10)


@pytest.mark.parametrize(("sent", "how"), [(b"", "no sign of life"), (b'"x"\n', "cannot read")])
def test_silence_or_a_record_of_another_kind_loses_the_task(ends, sent, how):
    ends[1].sendall(sent)
    with closing(Channel(ends[0], list[int], 0.2)) as channel, pytest.raises(Lost, match=how):
        channel.receive(10)
