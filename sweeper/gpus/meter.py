"""Measure what a run or a stack uses of its cards, from readings that are taken while it runs."""

import os
import statistics

import psutil

from sweeper.gpus.ledger import Card
from sweeper.gpus.nvml import GB, Reading

_CONTEXT_BYTES = 64 * 2**20  # Any CUDA context takes more than this.
_READINGS_TO_BE_SURE = 8


class Meter:
    """The run's processes are this one and its descendants. With several cards, it is per card."""

    def __init__(self) -> None:
        self.had_company = False  # Another run was on a card at some time.
        self._peak = self._total = self._readings = 0
        self._was_occupied = False
        self._uses: list[float] = []
        self._is_ours: dict[int, bool] = {}

    def add(self, card: Card, now: Reading, runs: int) -> None:
        """Take a reading of a card that has so many runs on it."""
        if not now.total:
            return
        self.had_company |= runs > 1
        self._total = now.total
        own = sum(size for pid, size in now.processes.items() if self._started(pid))
        added = now.used - card.others
        is_alone = runs == 1 and len(now.processes) <= 1 and not card.busy
        if not own and is_alone and added > _CONTEXT_BYTES:
            own = added  # In a container the driver names no process that we know.
        self._peak = max(self._peak, own)
        self._was_occupied |= bool(own or now.processes or abs(added) > _CONTEXT_BYTES)
        self._readings += 1
        if own and now.use is not None and not card.busy:
            self._uses.append(now.use / runs)

    @property
    def is_unused(self) -> bool:
        """Whether it is certain that the run has not touched its cards."""
        return not self._was_occupied and self._readings >= _READINGS_TO_BE_SURE

    def columns(self) -> dict[str, float]:
        """Return what is known of the record's GPU columns."""
        if not self._peak:
            return {}
        found = {"gpu_peak_gb": self._peak / GB, "gpu_total_gb": self._total / GB}
        found |= {"gpu_use": statistics.fmean(self._uses)} if self._uses else {}
        return {name: round(value, 3) for name, value in found.items()}

    def _started(self, pid: int) -> bool:
        if pid not in self._is_ours:
            try:
                family = [pid, *(parent.pid for parent in psutil.Process(pid).parents())]
            except psutil.Error:
                family = []
            self._is_ours[pid] = os.getpid() in family
        return self._is_ours[pid]
