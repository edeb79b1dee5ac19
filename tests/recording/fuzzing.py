"""Feeds the reader seeded wreckage under a cap on memory. Run as a process of its own.

Half of the faults are made behind the CRCs, as a faulty writer would make them, so that they reach
the decoders. Anything but a result or a `MonitorError` ends the process with a traceback.
"""

import random
import re
import resource
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from monitor.errors import MonitorError
from monitor.export.formats import export
from monitor.recording import Recording
from monitor.recording.format import salvage
from monitor.recording.format.codec import Manifest
from monitor.recording.format.container import ContainerWriter, Message
from monitor.recording.read.selection import Selection
from monitor.recording.read.summary import summarise
from monitor.recording.write.files import ChunkEntry, FileWriter
from monitor.replay.source import ReplaySource

HEADROOM = 256 << 20
NUMBERS = (
    b"-1",
    b"0",
    b"1025",
    b"4294967296",
    b"9" * 19,
    b"9" * 30,
    b"1e308",
    b"null",
    b'"x"',
    b"[]",
)


def mangle(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, kind = rng.randrange(len(data) + 1), rng.randrange(8)
        numbers = list(re.finditer(rb"(?<=[:,\[])\d[\d.]*", bytes(data[:3000])))
        if kind == 0:
            del data[at : at + rng.choice([1, 9, 1000, len(data)])]
        elif kind == 1:
            data[at:at] = rng.randbytes(rng.randint(1, 64))
        elif kind == 2:
            data[at : at + 8] = (2 ** rng.randrange(20, 65) - 1).to_bytes(8, "little")
        elif kind == 3 or not numbers:
            data[at : at + 1] = rng.randbytes(1)
        else:
            found = rng.choice(numbers)
            same_length = str(rng.randrange(10 ** len(found[0]))).encode()
            data[found.start() : found.end()] = rng.choice([rng.choice(NUMBERS), same_length])
    return bytes(data)


def write_faulty(path, chunks, entries, rng):
    """A file whose CRCs all pass, with faults in its messages, its index or its order."""
    attach, share = ContainerWriter.attach, rng.choice([0, 0.02, 0.2])

    def attach_faulty(self, name, data):
        attach(self, name, mangle(data, rng) if rng.random() < 0.4 else data)

    with patch.object(ContainerWriter, "attach", attach_faulty):
        file = FileWriter(path, Manifest(format=1, id="fuzz"), 1, force=True)
        for chunk in rng.sample(chunks, len(chunks)) if rng.random() < 0.2 else chunks:
            faulty = [
                Message(channel, 0, time, [mangle(data, rng) if rng.random() < share else data])
                for channel, time, data in chunk
            ]
            file.add_chunk([ChunkEntry(each, *entries[each.time]) for each in faulty])
        file.sync() if rng.random() < 0.4 else file.finish()
        file.close()


def use(path):
    recording = Recording([path], tell=lambda problem: None)
    summarise(Selection(recording))
    source = ReplaySource(recording, detail=True)
    source.poll()
    for key in recording.streams[:3]:
        for cycle in (0, 7, 15):
            source.maps(key, cycle)
        source.details(key, 0, 99)
        source.seek(key, source.extent(key)[1])
        source.poll()
    list(recording.frames())
    export(Selection(recording), path.with_suffix(".csv"), force=True)
    export(Selection(recording), path.with_suffix(".npz"), force=True, maps=True)
    return "damaged" if recording.problems else "unharmed"


def main(original, rounds, seed):
    (run,) = Recording([original]).runs
    stamps = ((time, getattr(item, "frame", item)) for time, item in run.items(range(2, 11)))
    entries = {time: (stamp.key, stamp.cycle) for time, stamp in stamps}
    with original.open("rb") as file:
        found = list(salvage.Container(file).chunks(0, original.stat().st_size))[1:]
    chunks = [[(c, t, bytes(d)) for c, t, d in salvage.messages(data)] for _, data, _ in found]
    path, outcomes = original.with_name("fuzzed.mcap"), Counter()
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + HEADROOM,) * 2)
    for number in range(seed, seed + rounds):
        rng = random.Random(number)
        if number % 2:
            path.write_bytes(mangle(original.read_bytes(), rng))
        else:
            write_faulty(path, chunks, entries, rng)
        try:
            outcomes[use(path)] += 1
        except MonitorError:
            outcomes["refused"] += 1
        except BaseException as error:
            error.add_note(f"seed {number}")
            raise
    print(*sorted(outcomes))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
