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


def write(target: int, data: bytes) -> None:
    # A full disk or a closed terminal loses output, but must not stop the program.
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(target, data) :]


def main(program: int, log: int) -> None:
    # A `pkill` meant for the monitor must not take the program's output away.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while LAUNCHER not in select.select([LAUNCHER, program], [], [])[0]:
        if not (data := read(program)):
            break
        write(log, data)
    read(LAUNCHER)
    for offset in range(0, os.fstat(log).st_size, CHUNK):
        write(TERMINAL, os.pread(log, CHUNK, offset))
    os.close(LAUNCHER)
    while data := read(program):
        write(TERMINAL, data)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
