"""The `kmb` command. Numerical libraries load only once a command runs, so that help comes at once."""

import gc
import os
import signal
import sys

from kmbackend.cli.stopping import Stopper
from kmbackend.cli.streams import drop_unwritten, open_streams
from kmbackend.errors import InputError


def main() -> None:
    open_streams()
    stopper = Stopper()
    try:
        _tune_process()
        from kmbackend.cli.app import app

        app(prog_name="kmb")
    except KeyboardInterrupt:
        stopper.exit(stopper.request or signal.SIGINT)
    except InputError as error:  # from printing the help
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        drop_unwritten()
        gc.freeze()  # spares the interpreter a last collection over all that the libraries made
        if stopper.request:  # which Typer takes for Ctrl-C
            stopper.exit(stopper.request)


def _tune_process() -> None:
    """Settings that a library has no right to make, but a command has."""
    # The kernels bring their own threads. BLAS's would only spin, and slow a small job tenfold on a busy machine.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Once glibc has freed a block this large, it keeps NumPy's temporaries and does not fault them in anew.
    bytes(30 << 20)
    # Full collections walk all that Numba makes, and take a tenth of the time of compiling. Young ones go on.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
