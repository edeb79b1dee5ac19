"""A process that drains a launched program's terminal, so that the program never waits on us.

It copies the output to a log. Once the launcher hangs up on its stdin, on purpose or by dying, it
prints that log, hangs up in turn, and prints the rest as it comes. Run as a script, with the
standard library alone.
"""

import contextlib
import os
import select
import signal
import sys

LAUNCHER, TERMINAL = 0, 1
CHUNK = 1 << 16


def read(source: int) -> bytes:
    try:
        return os.read(source, CHUNK)
    except OSError:  # How a pseudo-terminal says that its last writer has gone.
        return b""


def write(target: int, data: bytes) -> int:
    """Returns the bytes lost to a full disk or a closed terminal, which must stop nothing."""
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(target, data) :]
    return len(data)


def notice(lost: int) -> bytes:
    return b"\nphi-monitor: %d bytes of output were lost here, since their disk is full\n" % lost


def keep(log: int, data: bytes, lost: int) -> int:
    """Add to the log, and mark any gap once there is room. Returns the bytes of an unmarked gap."""
    if lost and write(log, notice(lost)):
        return lost + len(data)
    return write(log, data)


def main(program: int, log: int) -> None:
    # A `pkill` meant for the monitor must not take the program's output away.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    lost = 0
    while LAUNCHER not in select.select([LAUNCHER, program], [], [])[0]:
        if not (data := read(program)):
            break
        lost = keep(log, data, lost)
    read(LAUNCHER)
    for offset in range(0, os.fstat(log).st_size, CHUNK):
        write(TERMINAL, os.pread(log, CHUNK, offset))
    if lost:
        write(TERMINAL, notice(lost))
    os.close(LAUNCHER)
    while data := read(program):
        write(TERMINAL, data)
        lost = keep(log, data, lost)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
