"""`kmb devices`."""

import platform

import psutil

from kmbackend.backends import plugins
from kmbackend.backends.cuda import opening
from kmbackend.cli.terminal import print_json, say
from kmbackend.numerics.cores import usable_cores
from kmbackend.report.wording import count


def show_devices(as_json: bool) -> None:
    memory = psutil.virtual_memory()
    gpu = opening.describe()
    added = plugins.describe()
    cores = usable_cores()
    cpu = {
        "device": "cpu",
        "name": platform.machine(),
        "cores": cores,
        "memory": memory.total,
        "free": memory.available,
    }
    if as_json:
        working = [plugin for plugin in added if plugin["problem"] is None]
        software = {name: gpu[name] for name in ("cupy", "driver", "problem")}
        print_json({"devices": [cpu, *gpu["cards"], *working], **software, "plugins": added})
        return
    say(f"{platform.machine()}, {count(cores, 'core')}, {_room(memory.available, memory.total)}", first="cpu     ")
    for card in gpu["cards"]:
        versions = f"compute capability {card['capability']}, CUDA {gpu['driver']}, CuPy {gpu['cupy']}"
        say(f"{card['name']}, {_room(card['free'], card['memory'])}, {versions}", first=f"{card['device']:<8}")
    if gpu["problem"]:
        say(("" if gpu["cards"] else "none usable: ") + " ".join(gpu["problem"].split()), first="gpu     ")
    for plugin in added:
        state = f"unusable: {plugin['problem']}" if plugin["problem"] else f"from {plugin['package']}"
        say("plug-in " + " ".join(state.split()), first=f"{plugin['device']:<7} ")


def _room(free: int, total: int) -> str:
    return f"{free / 1e9:.1f} of {total / 1e9:.1f} GB free"
