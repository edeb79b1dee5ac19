"""Holds recomputed records in a temporary file, so that memory stays flat and seeking is free."""

import sqlite3
import threading
from typing import Any

from monitor.errors import RecordingError
from monitor.recording.format import codec
from monitor.recording.format.codec import Details, Stored, Topic
from monitor.records import Detail, Reading, Record, Stamped, StreamKey

_SCHEMA = """
CREATE TABLE records (stream, request, cycle, topic, data);
CREATE TABLE details (stream, request, cycle, data);
CREATE INDEX records_by_cycle ON records (stream, topic, cycle);
CREATE INDEX details_by_cycle ON details (stream, cycle);
"""


class RecordStore:
    """Records in the order they came, each with a place counted from 1. Thread-safe."""

    def __init__(self) -> None:
        # With no name, SQLite keeps a private file that vanishes even if the process is killed.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._lock = threading.Lock()
        self._streams: dict[StreamKey, int] = {}

    def add(self, record: Stamped) -> None:
        stream = self._streams.setdefault(record.key, len(self._streams))
        stamp = stream, record.request, record.cycle
        if isinstance(record, Reading) and record.detail:
            _, (data,) = codec.encode(Details(**record.stamp(), detail=record.detail))
            self._run("INSERT INTO details VALUES (?, ?, ?, ?)", *stamp, data)
            record = record.brief()
        topic, (data,) = codec.encode(record)
        self._run("INSERT INTO records VALUES (?, ?, ?, ?, ?)", *stamp, topic, data)

    def read(self, place: int, most: int) -> list[Record]:
        query = "SELECT topic, data FROM records WHERE rowid >= ? ORDER BY rowid LIMIT ?"
        items = (_decode(*row) for row in self._run(query, place, most))
        return [item for item in items if isinstance(item, Record)]

    def place_of(self, key: StreamKey, cycle: int) -> int | None:
        """The place of the stream's first reading from `cycle` on."""
        query = (
            "SELECT rowid FROM records WHERE stream = ? AND topic = ? AND cycle >= ? "
            "ORDER BY cycle, rowid LIMIT 1"
        )
        rows = self._run(query, self._streams.get(key), Topic.READINGS, cycle)
        return rows[0][0] if rows else None

    def reading(self, key: StreamKey, cycle: int, request: str | None) -> Reading | None:
        query = (
            "SELECT data FROM records WHERE stream = ? AND topic = ? AND cycle = ? AND request IS ?"
        )
        rows = self._run(query, self._streams.get(key), Topic.READINGS, cycle, request)
        items = (_decode(Topic.READINGS, data) for (data,) in rows)
        return next((item for item in items if isinstance(item, Reading)), None)

    def details(
        self, key: StreamKey, first: int, last: int, request: str | None
    ) -> dict[int, Detail]:
        query = (
            "SELECT data FROM details WHERE stream = ? AND cycle BETWEEN ? AND ? AND request IS ? "
            "ORDER BY cycle"
        )
        rows = self._run(query, self._streams.get(key), first, last, request)
        items = (_decode(Topic.DETAILS, data) for (data,) in rows)
        return {item.cycle: item.detail for item in items if isinstance(item, Details)}

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _run(self, query: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(query, values).fetchall()
        except sqlite3.OperationalError as error:
            raise RecordingError(
                f"cannot keep the recomputed readings: {error}; point TMPDIR at a roomier disk"
            ) from None


def _decode(topic: int, data: bytes) -> Stored | None:
    return codec.decode(topic, memoryview(data))
