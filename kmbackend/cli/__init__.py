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
INTERRUPTED = 130


def main() -> None:
    _exit_soon_after_interrupt()
    _tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from kmbackend.cli.app import app

        app(prog_name="kmb")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    finally:
        gc.freeze()  # spares the interpreter a last collection over all that the libraries made


def _tune_process() -> None:
    """Settings that a library has no right to make, but a command has."""
    # The kernels bring their own threads. BLAS's would only spin, and slow a small job tenfold on a busy machine.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Once glibc has freed a block this large, it keeps NumPy's temporaries and does not fault them in anew.
    bytes(30 << 20)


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
            os._exit(INTERRUPTED)

    threading.Thread(target=watch, name="kmb-interrupt", daemon=True).start()
