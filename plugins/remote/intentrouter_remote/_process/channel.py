"""The link between a parent and its child: lines of `kind number json` on a socket.

There are two. On the call channel the parent's caller and the child's handler take turns. On the
side channel any thread of the child may speak at any time, and numbers pair up the replies.
"""

import select
import socket
from contextlib import suppress
from typing import NamedTuple

from intentrouter.plugin_kit import Lock


class Frame(NamedTuple):
    kind: str
    number: int
    body: bytes


class Channel:
    """Any thread may send, and one at a time may receive. Both raise `OSError` once it is cut."""

    def __init__(self, link: socket.socket) -> None:
        link.setblocking(True)  # whatever the host's socket.setdefaulttimeout()
        link.set_inheritable(False)
        self._link = link
        self._sending = Lock()
        self._unread = bytearray()

    def send(self, kind: str, body: str = "null", number: int = 0) -> None:
        line = f"{kind} {number} {body}\n".encode()
        with self._sending:
            self._link.sendall(line, getattr(socket, "MSG_NOSIGNAL", 0))

    def receive(self) -> Frame:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            self._read()
        kind, number, body = bytes(self._unread[:end]).split(b" ", 2)
        del self._unread[: end + 1]
        return Frame(kind.decode(), int(number), body)

    def poll(self, seconds: float) -> Frame | None:
        """A frame, if a whole one is there or comes with the next read."""
        if b"\n" not in self._unread:
            readiness = select.poll()
            readiness.register(self._link, select.POLLIN)
            if readiness.poll(seconds * 1000):
                self._read()
        return self.receive() if b"\n" in self._unread else None

    def _read(self) -> None:
        data = self._link.recv(1 << 16)  # a larger buffer costs a memory mapping on each read
        if not data:
            raise ConnectionResetError("The other end has gone.")
        self._unread += data

    def cut(self) -> None:
        """Wake whoever waits on it, even if a stray fork holds the other end."""
        with suppress(OSError):
            self._link.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.cut()
        with self._sending:
            self._link.close()
