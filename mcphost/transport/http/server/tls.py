"""TLS for one connection, without I/O.

A transport's own TLS will not do: it hides how much is still unsent, keeps buffers as large as the largest message, and
hangs up on a client that has only finished sending.
"""

import contextlib
import ssl

_RECORD_BYTES = 16 * 2**10
_SMALL_BYTES = 4 * 2**10
# What OpenSSL holds, as measured. A memory buffer never shrinks, so none is given more than one record at a time.
_HANDSHAKE_COST = 48 * 2**10
_SESSION_COST = 20 * 2**10
_GROWN_BUFFERS_COST = 44 * 2**10


class TlsSession:
    def __init__(self, context: ssl.SSLContext) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._is_established = self._has_grown = self._is_mid_record = False
        self.has_client_finished = False

    @property
    def held_bytes(self) -> int:
        cost = _SESSION_COST if self._is_established else _HANDSHAKE_COST
        return cost + self._has_grown * _GROWN_BUFFERS_COST + self._is_mid_record * _RECORD_BYTES

    def decrypt(self, data: memoryview) -> bytes:
        """Raises SSLError. Afterwards, `take_output` may have something for the client."""
        self._has_grown |= len(data) > _SMALL_BYTES
        pieces = []
        for start in range(0, len(data), _RECORD_BYTES):
            self._incoming.write(data[start : start + _RECORD_BYTES])
            try:
                if not self._is_established:
                    self._ssl.do_handshake()
                    self._is_established = True
                while self._incoming.pending and not self.has_client_finished:
                    pieces.append(piece := self._ssl.read(_RECORD_BYTES))
                    self.has_client_finished = not piece
                self._is_mid_record = False
            except ssl.SSLWantReadError:
                self._is_mid_record = self._is_established
            if self.has_client_finished:
                self._incoming.read()  # Whatever follows the client's goodbye must not pile up.
        return b"".join(pieces)

    def encrypt(self, data: bytes | memoryview) -> bytes:
        if len(data) <= _SMALL_BYTES:
            self._ssl.write(data)
            return self._outgoing.read()
        self._has_grown = True
        records = []
        for start in range(0, len(data), _RECORD_BYTES):
            self._ssl.write(data[start : start + _RECORD_BYTES])
            records.append(self._outgoing.read())
        return b"".join(records)

    def take_output(self) -> bytes:
        """What TLS itself has to say: its part of the handshake, or an alert."""
        return self._outgoing.read()

    def say_goodbye(self) -> bytes:
        with contextlib.suppress(ssl.SSLError):  # The client's own goodbye is not awaited.
            self._ssl.unwrap()
        return self._outgoing.read()
