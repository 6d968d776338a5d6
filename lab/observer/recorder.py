"""Where the probes put their events, and the clock that they share."""

import time
from typing import TextIO

from .history import Answer, Event, Ping, Pong, encode


class Recorder:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._origin = time.time() - time.monotonic()
        self.stopping = False
        """Once set, a probe starts nothing new, and returns when it has its last result."""

    def now(self) -> float:
        """The time of day, on a clock that never steps."""
        return self._origin + time.monotonic()

    def add(self, event: Event) -> None:
        self._file.write(encode(event))
        if not isinstance(event, Answer | Ping | Pong):
            self._file.flush()
