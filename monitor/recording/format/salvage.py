"""Reads the MCAP container without trusting it.

Only bytes that pass their CRC are given out. Records are found by how they look, not by the
length of the record before, so that damage in one place costs nothing after it.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO

import zstandard
from mcap.opcode import Opcode

from monitor.limits import MAX_FRAME_BYTES
from monitor.recording.format.container import FOOTER, MAGIC, MESSAGE, PREFIX

MAX_CHUNK_BYTES = MAX_FRAME_BYTES + (64 << 20)
_MAX_ATTACHMENT_BYTES = 64 << 20
_BLOCK = 64 << 10

_CHUNK = struct.Struct("<25xQI8sQ")  # Size uncompressed, CRC, compression, size compressed.
_ZSTD = b"\x04\x00\x00\x00zstd"
_ZSTD_AT = 37
_NAME_AT = 25
_DATA_END = PREFIX.pack(Opcode.DATA_END, 4)


class Container:
    """An open file that may be cut short or damaged anywhere."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = file.fileno()
        self.size = os.fstat(self._descriptor).st_size

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes: a length read from the file allocates no more than the file holds."""
        if not 0 <= offset < self.size:
            return b""
        return os.pread(self._descriptor, min(size, self.size - offset), offset)

    def data_end(self) -> int | None:
        """Where the chunks end, if the file was finished."""
        tail = self.read(self.size - FOOTER.size - len(MAGIC), FOOTER.size + len(MAGIC))
        if not tail.endswith(MAGIC):
            return None
        start: int = FOOTER.unpack_from(tail)[2] or self.size - len(tail)
        end = start - len(_DATA_END) - 4
        return end if self.read(end, len(_DATA_END)) == _DATA_END else None

    def chunk(self, offset: int) -> tuple[bytes, int] | None:
        """The records in the chunk at `offset` and the offset after it, if it is intact."""
        head = self.read(offset, _CHUNK.size)
        if len(head) < _CHUNK.size:
            return None
        size, crc, _, stored = _CHUNK.unpack(head)
        if not 0 < size <= MAX_CHUNK_BYTES or stored > size + (size >> 7) + 1024:
            return None
        compressed = self.read(offset + _CHUNK.size, stored)
        try:
            # zstandard allocates whatever size the frame claims for itself.
            if zstandard.frame_content_size(compressed) not in (size, -1):
                return None
            data = zstandard.decompress(compressed, size)
        except zstandard.ZstdError:
            return None
        return (data, offset + _CHUNK.size + stored) if zlib.crc32(data) == crc else None

    def chunks(self, start: int, stop: int) -> Iterator[tuple[int, bytes, int]]:
        """The offset, records and end of each intact chunk that starts from `start` to `stop`."""
        while start < stop:
            block = self.read(start, _BLOCK + _CHUNK.size)
            found = block.find(_ZSTD, _ZSTD_AT)
            offset = start + found - _ZSTD_AT
            if found < 0:
                start += _BLOCK
            elif offset < stop and (chunk := self.chunk(offset)):
                yield offset, *chunk
                start = chunk[1]
            else:
                start = offset + 1

    def attachments_before(self, stop: int, name: str) -> Iterator[tuple[int, bytes, int]]:
        """The offset, data and end of each intact attachment called `name`, the last first."""
        label = struct.pack("<I", len(name)) + name.encode()
        while stop > 0:
            start = max(0, stop - _BLOCK)
            block = self.read(start, stop - start + _NAME_AT + len(label) - 1)
            found = block.rfind(label, _NAME_AT)
            stop = start if found < 0 else start + found - _NAME_AT
            if found >= 0 and (attachment := self.attachment(stop)):
                yield stop, *attachment

    def attachment(self, offset: int) -> tuple[bytes, int] | None:
        """The data of the attachment at `offset` and the offset after it, if it is intact."""
        length = int.from_bytes(self.read(offset + 1, 8), "little")
        if not 36 <= length <= _MAX_ATTACHMENT_BYTES:
            return None
        body = self.read(offset + PREFIX.size, length)
        if zlib.crc32(body[:-4]).to_bytes(4, "little") != body[-4:]:
            return None
        position = 16
        for _ in ("name", "media type"):
            position += 4 + int.from_bytes(body[position : position + 4], "little")
        return body[position + 8 : -4], offset + PREFIX.size + length

    def no_chunk_between(self, start: int, stop: int) -> bool:
        """Whether these bytes are whole records, none of which held messages."""
        while start < stop:
            head = self.read(start, PREFIX.size)
            if len(head) < PREFIX.size or head[0] in (0, Opcode.CHUNK, Opcode.MESSAGE):
                return False
            start += PREFIX.size + PREFIX.unpack(head)[1]
        return start == stop


def messages(records: bytes) -> Iterator[tuple[int, int, memoryview]]:
    """The channel, time and data of each message among a chunk's records."""
    view, position = memoryview(records), 0
    while position + MESSAGE.size <= len(records):
        opcode, length, channel, _, time, _ = MESSAGE.unpack_from(records, position)
        end = position + PREFIX.size + length
        if not opcode or end > len(records):
            return
        if opcode == Opcode.MESSAGE:
            yield channel, time, view[position + MESSAGE.size : end]
        position = end
