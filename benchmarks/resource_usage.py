"""Measurement of a command's wall time and of the peak memory of its process tree."""

import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

SPEECHLAB = [sys.executable, "-m", "speechlab"]


@dataclass
class ResourceUsage:
    """The wall time and peak memory of a command."""

    seconds: float
    peak_gb: float  # proportional set size, so that memory shared by workers counts once


def measure_memory_gb(process):
    """Return the summed proportional set size of `process` and its descendants."""
    total_bytes = 0
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                total_bytes += member.memory_full_info().pss
    return total_bytes / 1e9


def measure_command(command, poll_interval_s=0.25, statuses=(0,), **options):
    """Run `command` and return its `ResourceUsage`. Its exit status must be in `statuses`."""
    start, peak_gb = time.perf_counter(), 0
    with psutil.Popen(list(map(str, command)), **{"stdout": sys.stderr} | options) as process:
        while True:
            try:
                status = process.wait(poll_interval_s)
                break
            except psutil.TimeoutExpired:
                peak_gb = max(peak_gb, measure_memory_gb(process))
    if status not in statuses:
        raise subprocess.CalledProcessError(status, command)
    return ResourceUsage(time.perf_counter() - start, peak_gb)
