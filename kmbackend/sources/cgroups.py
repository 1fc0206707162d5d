"""The memory that Linux control groups leave to this process. Containers, Slurm and systemd set such limits."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROC = Path("/proc/self")
# Version 2's names, then version 1's. Past `memory.high` a group is throttled until it gives memory back.
LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")
UNRECLAIMABLE = ("anon", "shmem"), ("total_rss", "total_shmem")


def cgroup_room() -> float:
    """The least room in this process's group and those above it; infinite if none has a limit."""
    return min(map(_room, _folders()), default=math.inf)


def _folders() -> Iterator[Path]:
    """The process's group and its ancestors, as far up as they are mounted."""
    groups = {}
    for line in _read(PROC / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read(PROC / "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind, *_, options = system.split(" ")
        if kind not in groups or (kind == "cgroup" and "memory" not in options.split(",")):
            continue
        root, point = map(_unescaped, mount.split(" ")[3:5])
        below = groups[kind].relative_to(root).parts if groups[kind].is_relative_to(root) else ()
        for depth in range(1 if ".." in below else len(below) + 1):
            yield Path(point, *below[:depth])


def _room(folder: Path) -> float:
    """A group's limit, less what all its processes hold. The page cache gives way, and does not count."""
    stat = {name: int(value) for name, value in map(str.split, _read(folder / "memory.stat").splitlines())}
    texts = [_read(folder / name).strip() for name in LIMIT_FILES]
    limits = [int(text) for text in texts if text.isdigit()]
    limit = min([*limits, stat.get("hierarchical_memory_limit", math.inf)])  # which covers ancestors out of sight
    return limit - max(sum(stat.get(name, 0) for name in names) for names in UNRECLAIMABLE)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
