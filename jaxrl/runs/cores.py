"""How much of the machine this process may use."""

import os
from pathlib import Path

_CGROUPS, _OWN_CGROUPS = "/sys/fs/cgroup", "/proc/self/cgroup"


def visible() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable() -> int:
    """A container may see many cores, and be given the time of a few."""
    # Version 1 of control groups has a file for each number, and version 2 one for both.
    apart = (cgroup_settings("cpu", f"cpu.cfs_{name}_us") for name in ("quota", "period"))
    texts = [*map(" ".join, zip(*apart, strict=False)), *cgroup_settings("cpu", "cpu.max")]
    quotas = map(str.split, texts)
    allowed = (max(int(quota) // int(period), 1) for quota, period in quotas if quota.isdigit())
    return min([visible(), *allowed])


def cgroup_settings(controller: str, name: str) -> list[str]:
    """The file `name` of this process's control group and of each above it, as all of them bind."""
    found: list[str] = []
    for line in read_system_file(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            files = (Path(_CGROUPS, controllers, group, name) for group in (own, *own.parents))
            found += map(read_system_file, files)
    return [text.strip() for text in found if text]


def read_system_file(path: str | Path) -> str:
    """Empty on a system that lacks it."""
    try:
        return Path(path).read_text()
    except OSError:
        return ""
