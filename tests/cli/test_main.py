"""`kmb` as a process of its own."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

KMB = [sys.executable, "-m", "kmbackend"]
HEAVY = {"numba", "pandas", "sklearn", "scipy", "matplotlib", "dask", "cupy"}
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


def imports(*arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *KMB[1:], *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


@pytest.mark.parametrize("arguments", [["--help"], ["sweep", "--help"], ["--version"]])
def test_help_loads_no_numerical_library(arguments):
    shown, loaded = imports(*arguments)
    assert "kmb" in shown
    assert "typer" in loaded
    assert not loaded & {"numpy", "rich", *HEAVY}


def test_a_bare_sweep_needs_no_compiler_and_no_heavy_library(kmb):
    shown, loaded = imports("sweep", "--json", "--out", "out")
    assert json.loads(shown)["best_k"] == 4
    assert loaded & HEAVY == {"matplotlib"}


def test_parquet_loads_neither_scikit_learn_nor_pandas(kmb):
    pq.write_table(pa.table({"v": [[1.0, 2.0], [3.0, 4.0], [5.0, 7.0]]}), "v.parquet")
    assert not imports("fit", "v.parquet", "--k", "2")[1] & HEAVY


def test_the_threads_option_also_holds_for_parsing(kmb):
    pq.write_table(pa.table({"x": [1.0, 2.0, 4.0]}), "x.parquet")
    script = (
        "import atexit, kmbackend.cli; atexit.register(lambda: print(__import__('pyarrow').cpu_count()));"
        "kmbackend.cli.main()"
    )
    command = [sys.executable, "-c", script, "fit", "x.parquet", "--k", "2", "--threads", "7"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1] == "7"


@pytest.fixture(autouse=True)
def _signals_reach_children():
    """A job in the background starts with SIGINT ignored, or under nohup SIGHUP, and its children inherit that."""
    numbers = [number for number in signal.Signals if number.name in ("SIGINT", "SIGHUP")]
    ignored = [number for number in numbers if signal.getsignal(number) == signal.SIG_IGN]
    for number in ignored:
        signal.signal(number, lambda *_: None)
    yield
    for number in ignored:
        signal.signal(number, signal.SIG_IGN)


@posix
def test_ctrl_c_ends_the_process_quietly_and_writes_nothing(kmb):
    np.save("x.npy", np.random.default_rng(0).random((20_000, 64), np.float32))
    command = [*KMB, "sweep", "x.npy", "--k", "2:200", "--restarts", "100", "--out", "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr.readline().startswith("Read x.npy")
            process.send_signal(signal.SIGINT)
            shown, notes = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, shown) == (130, "")
    assert "Traceback" not in notes
    assert not Path("out").exists()


@posix
def test_ctrl_c_does_not_wait_for_a_thread_that_never_ends():
    script = (
        "import os, signal, threading, kmbackend.cli as cli; cli.Stopper();"
        "threading.Thread(target=threading.Event().wait).start(); os.kill(os.getpid(), signal.SIGINT)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).returncode == 130


@posix
def test_a_terminal_gets_a_progress_bar_and_json_stays_alone_on_stdout(blobs):
    screen, terminal = os.openpty()
    command = [*KMB, "fit", "x.npy", "--k", "3", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(terminal)
        seen = b""
        while b"Seconds" not in seen:
            seen += os.read(screen, 1 << 16) or pytest.fail("kmb ended early")
        assert json.loads(run.stdout.read())["best_k"] == 3
    os.close(screen)
    assert b"Euclidean" in seen
    assert b"%" in seen


def patched(setup, *arguments):
    """`kmb`, after some lines of Python."""
    return [sys.executable, "-c", f"{setup}\nimport kmbackend.cli\nkmbackend.cli.main()", *arguments]


@posix
@pytest.mark.parametrize(
    ("name", "then"),
    [
        ("SIGTERM", "os.kill(os.getpid(), number); time.sleep(60)"),
        ("SIGHUP", "os.kill(os.getpid(), number); time.sleep(60)"),
        ("SIGTERM", "signal.pthread_sigmask(signal.SIG_BLOCK, [number]); os.kill(os.getpid(), number); time.sleep(60)"),
    ],
    ids=["SIGTERM", "SIGHUP", "cannot-unwind"],
)
def test_a_signal_while_writing_gives_one_line_and_leaves_nothing(blobs, name, then):
    Path("out").mkdir()
    Path("out/labels.csv").write_text("earlier")
    setup = (
        f"import os, signal, time, kmbackend.report.folder as folder\nnumber = signal.{name}\n"
        f"signal.signal(number, signal.SIG_DFL)\ndef draw(*_): {then}\nfolder._draw = draw"
    )
    done = subprocess.run(patched(setup, "fit", "x.npy", "--k", "3", "--out", "out"), capture_output=True, text=True)
    assert done.returncode == 128 + getattr(signal, name)
    assert done.stderr.splitlines()[1:] == [f"Stopped by {name}"]
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"labels.csv": "earlier"}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
@pytest.mark.parametrize("arguments", ["--help", "fit x.npy --k 3", "fit x.npy --k 3 --json", "predict out x.npy"])
def test_a_full_or_closed_stdout_gives_one_line(kmb, blobs, arguments, redirection):
    if "predict" in arguments:
        kmb.run("fit", "x.npy", "--k", "3", "--out", "out")
    done = subprocess.run(f"{shlex.join(KMB)} {arguments} {redirection}", shell=True, capture_output=True, text=True)
    assert done.returncode == 2
    (line,) = (line for line in done.stderr.splitlines() if not line.startswith("Read x.npy"))
    assert line.startswith("Error: cannot write to standard output: ")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&- <&-"])
def test_a_job_needs_no_stderr(blobs, redirection):
    command = f"{shlex.join(KMB)} fit x.npy --k 3 --json {redirection}"
    assert json.loads(subprocess.run(command, shell=True, capture_output=True, check=True).stdout)["best_k"] == 3


def test_redirected_labels_are_utf_8_whatever_the_locale(kmb, blobs):
    ids = [f"東京-Ω-é{row}" for row in range(60)]
    Path("ids.txt").write_text("\n".join(ids), encoding="utf-8")
    kmb.run("fit", "x.npy", "--k", "3", "--ids", "ids.txt", "--out", "out")
    command = [*KMB, "predict", "out", "x.npy", "--ids", "ids.txt"]
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert [line.split(",")[0] for line in done.stdout.decode("utf-8").splitlines()[1:]] == ids
