"""Writes the MCAP container.

The mcap package supplies the records. Its `Writer` is not used: that fills one chunk at a time,
for all channels, and keeps an entry in memory for each chunk it has ever written.
"""

import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import IO, NamedTuple

import zstandard
from mcap import records as mcap
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode

MAGIC = b"\x89MCAP0\r\n"
PROFILE = "phi-monitor"
MESSAGE = struct.Struct("<BQHIQQ")  # Opcode, length, channel, sequence, log and publish time.
PREFIX = struct.Struct("<BQ")  # The opcode and length that start every record.
FOOTER = struct.Struct("<BQQQI")  # Opcode, length, summary start, offsets start, CRC.

Buffer = bytes | bytearray | memoryview


class Message(NamedTuple):
    """One message of a chunk. Its data is `parts`, joined."""

    channel: int
    sequence: int
    time: int
    parts: Sequence[Buffer]

    @property
    def size(self) -> int:
        return sum(memoryview(part).nbytes for part in self.parts)


def serialise(*records: mcap.McapRecord) -> bytes:
    builder = RecordBuilder()
    for record in records:
        record.write(builder)
    return bytes(builder.end())  # type: ignore[no-untyped-call]


class ContainerWriter:
    """Appends chunks and attachments to `file`. Their summary entries wait in `spool`."""

    def __init__(self, file: IO[bytes], spool: IO[bytes], channels: Iterable[mcap.Channel]) -> None:
        self.size = 0
        self._file, self._spool = file, spool
        self._channels = serialise(*(channels := list(channels)))
        self._counts = Counter({channel.id: 0 for channel in channels})
        self._attachments = bytearray()
        self._attached = self._spooled = self._chunks = self._first_time = self._last_time = 0
        self._compressor = zstandard.ZstdCompressor(level=1)
        spool.seek(0)
        spool.truncate()
        self._append(MAGIC + serialise(mcap.Header(PROFILE, PROFILE)))

    def add_chunk(self, messages: Sequence[Message]) -> int:
        """Write `messages`, and return the chunk's offset."""
        data, places = self._lay_out(messages)
        first, last = min(each.time for each in messages), max(each.time for each in messages)
        chunk = mcap.Chunk(
            compression="zstd",
            data=self._compressor.compress(data),
            message_start_time=first,
            message_end_time=last,
            uncompressed_crc=zlib.crc32(data),
            uncompressed_size=len(data),
        )
        offset = self._append(serialise(chunk))
        end = self.size
        indexes = {
            channel: self._append(serialise(mcap.MessageIndex(channel, entries)))
            for channel, entries in places.items()
        }
        entry = mcap.ChunkIndex(
            chunk_start_offset=offset,
            chunk_length=end - offset,
            compression=chunk.compression,
            compressed_size=len(chunk.data),
            uncompressed_size=len(data),
            message_start_time=first,
            message_end_time=last,
            message_index_offsets=indexes,
            message_index_length=self.size - end,
        )
        self._spooled += self._spool.write(serialise(entry))
        self._counts.update(message.channel for message in messages)
        self._first_time = min(self._first_time or first, first)
        self._last_time = max(self._last_time, last)
        self._chunks += 1
        return offset

    @property
    def summary_size(self) -> int:
        """The part of the summary that grows with the file."""
        return self._spooled + len(self._attachments)

    def attach(self, name: str, data: bytes) -> None:
        time, kind = self._last_time, "application/json"
        offset = self._append(serialise(mcap.Attachment(time, time, name, kind, data)))
        entry = mcap.AttachmentIndex(offset, self.size - offset, time, time, len(data), name, kind)
        self._attachments += serialise(entry)
        self._attached += 1

    def finish(self) -> None:
        """Write the summary and the footer, which standard readers need in order to seek."""
        self._append(serialise(mcap.DataEnd(0)))
        start, crc = self.size, 0
        for piece in self._summary():
            self._append(piece)
            crc = zlib.crc32(piece, crc)
        fields = Opcode.FOOTER, FOOTER.size - PREFIX.size, start, 0
        crc = zlib.crc32(FOOTER.pack(*fields, 0)[:-4], crc)
        self._append(FOOTER.pack(*fields, crc) + MAGIC)

    def _summary(self) -> Iterable[Buffer]:
        yield self._channels
        statistics = mcap.Statistics(
            attachment_count=self._attached,
            channel_count=len(self._counts),
            channel_message_counts=self._counts,
            chunk_count=self._chunks,
            message_count=self._counts.total(),
            message_start_time=self._first_time,
            message_end_time=self._last_time,
            metadata_count=0,
            schema_count=0,
        )
        yield serialise(statistics)
        self._spool.seek(0)
        yield from iter(lambda: self._spool.read(1 << 20), b"")
        yield self._attachments

    def _lay_out(
        self, messages: Sequence[Message]
    ) -> tuple[bytes, dict[int, list[tuple[int, int]]]]:
        """A chunk's records, and the time and position of each channel's messages among them."""
        pieces: list[Buffer] = [] if self._chunks else [self._channels]
        position = sum(map(len, pieces))
        places: dict[int, list[tuple[int, int]]] = {}
        for message in messages:
            channel, sequence, time, parts = message
            length = MESSAGE.size + message.size
            fields = Opcode.MESSAGE, length - PREFIX.size, channel, sequence, time, time
            pieces += MESSAGE.pack(*fields), *parts
            places.setdefault(channel, []).append((time, position))
            position += length
        return b"".join(pieces), places

    def _append(self, data: Buffer) -> int:
        self._file.write(data)
        self.size += len(data)
        return self.size - len(data)
