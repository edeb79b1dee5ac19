"""One attempt to connect to one producer, and what comes of it."""

import time
from contextlib import suppress

import zmq
from msgspec.structs import replace
from zmq.utils.monitor import parse_monitor_message

from monitor.errors import FrameError, LimitError
from monitor.limits import MAX_FRAME_BYTES
from monitor.records import Event, Frame, Message, Pulse, notice
from monitor.transport import wire
from monitor.transport.zmq import endpoints, flow
from monitor.transport.zmq.curve import ClientKeys

_NOW = int(zmq.DONTWAIT)
_REFUSALS = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)
_ENDINGS = _REFUSALS | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED
_NEVER_MS = 1 << 29
_READ_BUFFER_BYTES = 8192


class Link:
    """A connection that is never renewed, so that all it gives is one producer's, in order."""

    def __init__(
        self,
        context: zmq.Context[zmq.Socket[bytes]],
        endpoint: endpoints.Endpoint,
        keys: ClientKeys | None,
    ) -> None:
        self.endpoint = endpoint
        self.heard = time.monotonic()
        """When the last message came."""
        self._keyed = keys is not None
        self._sign: Pulse | None = None
        self._next_seq: dict[str, int] = {}
        self.ending = 0
        """The ZeroMQ event that ended the connection, once one has."""
        self._taken = self._taken_bytes = 0
        self.socket = context.socket(zmq.DEALER)
        self.socket.linger = 0
        self.socket.rcvhwm = flow.HIGH_WATER_MARK
        # ZeroMQ hangs up on a larger part. The margin lets a merely oversized frame be named.
        self.socket.maxmsgsize = 2 * MAX_FRAME_BYTES
        self.socket.reconnect_ivl = _NEVER_MS  # With -1, a hang-up would discard unread messages.
        self.socket.ipv6 = isinstance(endpoint, endpoints.Tcp) and endpoint.v6
        endpoints.keep_alive(self.socket)
        if keys:
            keys.apply(self.socket)
        self.events = self.socket.get_monitor_socket(_ENDINGS)
        self.socket.connect(str(endpoint))
        self._say(flow.HELLO)

    @property
    def answered(self) -> bool:
        return self._sign is not None

    def is_over(self) -> bool:
        """Whether the connection has ended, and all its messages have been taken."""
        if not self.ending and self.events.poll(0):
            self.ending = parse_monitor_message(self.events.recv_multipart())["event"]
        return bool(self.ending) and not self.socket.poll(0)

    def take(self) -> tuple[Message, int] | None:
        """The next message and its cost, if one is waiting."""
        sign = self._sign
        for _ in range(flow.QUEUE_MESSAGES):  # A flood of ignored messages must not hold us here.
            if not (taken := self._take()):
                break
            message, cost = taken
            # A producer repeats its last pulse until that is reported.
            if message and not (sign and sign.state == "ended" and isinstance(message, Pulse)):
                return message, cost
        return None

    def last_word(self) -> Pulse | None:
        """The pulse that stands for a producer that left without one."""
        sign = self._sign
        if sign is None or sign.state != "alive":
            return None
        return replace(sign, state="lost", sent=self._next_seq)

    def refusal(self) -> str | None:
        """Why the other end would not talk, if that is how this link ended."""
        if self.ending == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return "this monitor's key is not allowed; put its .key file in `curve.clients` there"
        if not self.ending & _REFUSALS:
            return None
        # A peer that hangs up gives no reason, so name each that it can have.
        if self._keyed:
            return "`curve.server_key` is not that producer's key, or it uses no keys"
        return (
            "it needs CURVE keys (set `curve.secret_key` and `curve.server_key`), "
            "or no producer is behind that address yet"
        )

    def close(self) -> None:
        self.socket.disable_monitor()
        self.events.close(linger=0)
        self.socket.close()

    def _take(self) -> tuple[Message | None, int] | None:
        try:
            parts = [self.socket.recv(_NOW, copy=False)]
        except zmq.Again:
            return None
        while parts[-1].more:
            parts.append(self.socket.recv(copy=False))
        self.heard = time.monotonic()
        # A small part is a slice of ZeroMQ's read buffer, and a view would pin all of that.
        message = self._read([p.buffer if len(p) > _READ_BUFFER_BYTES else p.bytes for p in parts])
        cost = flow.cost(sum(map(len, parts)))
        self._taken += 1
        self._taken_bytes += cost
        # Each report wakes a thread in the host, so they are few.
        if isinstance(message, Pulse) or self._taken_bytes >= flow.QUEUE_BYTES // 8:
            self._say(b"%d" % self._taken)
            self._taken = self._taken_bytes = 0
        return message, cost

    def _say(self, word: bytes) -> None:
        with suppress(zmq.Again):  # The producer has gone, or does not listen.
            self.socket.send(word, _NOW)

    def _read(self, parts: list[wire.Buffer]) -> Message | None:
        try:
            message = wire.decode(parts)
            if isinstance(message, Frame):
                self._check_order(message)
        except (FrameError, LimitError) as error:
            return self._invalid(parts, str(error))
        if isinstance(message, Pulse):
            self._sign = message
            self._next_seq |= message.sent
        elif message:
            self._sign = Pulse(run=message.run, producer=message.producer, time=message.time)
        return message

    def _check_order(self, frame: Frame) -> None:
        expected = self._next_seq.get(frame.stream, 0)
        if frame.seq < expected:
            raise FrameError(f"frame {frame.seq} came out of order, after frame {expected - 1}")
        self._next_seq[frame.stream] = frame.seq + 1

    def _invalid(self, parts: list[wire.Buffer], reason: str) -> Event:
        """Placed on the frame's own cycle if that can be read, or else on the run as a whole."""
        if stamp := wire.stamp_of(parts):
            return Event(**stamp.stamp(), kind="invalid_frame", message=reason)
        sign = self._sign or Pulse(run=str(self.endpoint), producer="", time=0.0)
        event = notice("invalid_frame", reason, run=sign.run)
        return replace(event, time=sign.time, producer=sign.producer)
