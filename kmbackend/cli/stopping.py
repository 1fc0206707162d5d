"""Ctrl-C, SIGTERM and SIGHUP unwind the command, and end the process soon even if it cannot unwind."""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NoReturn

GRACE = 0.7  # seconds for cleaning up
REQUESTS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]


class Stopper:
    """Listens from when it is made. A signal that the caller ignores, as `nohup` does, stays ignored."""

    def __init__(self) -> None:
        self.request: int | None = None
        self._unannounced = threading.Lock()
        self._heard, told = socket.socketpair()
        told.setblocking(False)
        signal.set_wakeup_fd(told.detach())
        self._signals = [number for number in (signal.SIGINT, *REQUESTS) if signal.getsignal(number) != signal.SIG_IGN]
        for number in set(self._signals).intersection(REQUESTS):
            signal.signal(number, self._unwind)
        threading.Thread(target=self._watch, name="kmb-interrupt", daemon=True).start()

    def exit(self, number: int) -> NoReturn:
        self._announce(number)
        sys.exit(128 + number)

    def _unwind(self, number: int, frame: Any) -> None:
        if self.request is None:  # a second signal must not cut the cleaning short
            self.request = number
            raise KeyboardInterrupt

    def _announce(self, number: int) -> None:
        if number != signal.SIGINT and self._unannounced.acquire(blocking=False):
            with suppress(OSError):
                os.write(2, f"Stopped by {signal.Signals(number).name}\n".encode())

    def _watch(self) -> None:
        """A compiler, a kernel or a slow disk cannot hold the process up for long."""
        heard = self._heard.recv(1)
        while heard and heard[0] not in self._signals:
            heard = self._heard.recv(1)
        if not heard:
            return
        time.sleep(GRACE)
        discard = getattr(sys.modules.get("kmbackend.io.atomic"), "discard_unfinished", None)
        while discard and not discard():
            time.sleep(0.01)
        self._announce(heard[0])
        os._exit(128 + heard[0])
