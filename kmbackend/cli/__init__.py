"""The `kmb` command. Numerical libraries load only once a command runs, so that help comes at once."""

import gc
import io
import os
import signal
import socket
import sys
import threading
import time

GRACE = 0.7  # seconds for cleaning up after Ctrl-C


def main() -> None:
    _exit_soon_after_interrupt()
    from kmbackend.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="kmb")
    finally:
        gc.freeze()  # spares the interpreter a last collection over all that the libraries made


def _exit_soon_after_interrupt() -> None:
    """Ctrl-C unwinds as usual, but a compiler or a kernel on another thread cannot hold the process up for long."""
    heard, told = socket.socketpair()
    told.setblocking(False)
    signal.set_wakeup_fd(told.detach())

    def watch() -> None:
        while (number := heard.recv(1)) and number[0] != signal.SIGINT:
            pass
        if number:
            time.sleep(GRACE)
            os._exit(130)

    threading.Thread(target=watch, name="kmb-interrupt", daemon=True).start()
