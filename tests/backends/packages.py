"""Packages that add devices, laid out as an installer leaves them, and commands that see them."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def install(folder, name, source, devices):
    """A module and its metadata in `folder`. `devices` maps each entry's name to its object."""
    (folder / f"{name}.py").write_text(source)
    info = folder / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    entries = "".join(f"{device} = {target}\n" for device, target in devices.items())
    (info / "entry_points.txt").write_text(f"[kmbackend.backends]\n{entries}")


def python(folder, *arguments, status=0):
    """Runs Python in `folder`, with its packages installed."""
    path = os.pathsep.join([str(folder), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path, "COLUMNS": "300", "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout[-4000:] + done.stderr[-4000:]
    return done


def examples(language):
    """The code blocks of the page on adding a device."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/backends.md").read_text(), re.DOTALL)
