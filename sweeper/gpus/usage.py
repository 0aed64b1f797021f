"""What a sweep's runs have used of their cards, and the `resources` that would fill those."""

import statistics
from collections.abc import Iterator
from typing import Any, TypedDict

import pyarrow as pa

from sweeper.messages import counted
from sweeper.resources import Layout
from sweeper.runs import Job, kind_of

_MEMORY_SHARE = 0.9
_MOST_ON_A_CARD = 8  # Processes take turns on a card, so more than this gain little.


class Usage(TypedDict):
    """Of one trainable's runs: the highest peak, the smallest card, and the mean use."""

    trainable: str
    stage: str
    runs: int
    peak_gb: float
    total_gb: float
    use: float | None


def of(results: pa.Table) -> list[Usage]:
    """Return the usage of each trainable that has any. A failed run may show too little."""
    names = ["trainable", "stage", "status", "gpu_peak_gb", "gpu_total_gb", "gpu_use"]
    measured = results.select([name for name in names if name in results.schema.names])
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for row in measured.filter(measured["gpu_peak_gb"].is_valid()).to_pylist():
        if row["status"] != "failed":
            groups.setdefault((row["trainable"], str(row.get("stage") or "")), []).append(row)
    found = []
    for (trainable, stage), rows in groups.items():
        uses = [row["gpu_use"] for row in rows if row["gpu_use"] is not None]
        found.append(
            Usage(
                trainable=trainable,
                stage=stage,
                runs=len(rows),
                peak_gb=max(row["gpu_peak_gb"] for row in rows),
                total_gb=min(row["gpu_total_gb"] for row in rows),
                use=statistics.fmean(uses) if uses else None,
            )
        )
    return found


def sentence(usage: Usage) -> str:
    """Return text such as "A run of vae took up to 2.1 of a card's 80 GB, and 9% of its time."."""
    name = kind_of(usage["trainable"], usage["stage"])
    memory = f"up to {usage['peak_gb']:.1f} of a card's {usage['total_gb']:.0f} GB"
    use = "" if usage["use"] is None else f", and {usage['use']:.0%} of its time"
    return f"A run or stack of {name} took {memory}{use}."


def advice(results: pa.Table, job: Job, layout: Layout) -> Iterator[str]:
    """Yield each trainable's usage, and better `resources` if there are any."""
    for usage in of(results):
        request = layout.requests.get(kind_of(usage["trainable"], usage["stage"]))
        if not request or not request.gpu:
            continue
        text = sentence(usage)
        # Under `auto`, a stack takes a whole card whatever the spec says.
        if request.gpu <= 1 and job.of_stage(usage["stage"]).stack != "auto" and layout.cores:
            now = max(1, min(int(1 / request.gpu + 1e-9), int(layout.cores / request.cpu)))
            fit = max(1, int(_MEMORY_SHARE * usage["total_gb"] / usage["peak_gb"]))
            gain = now if usage["use"] is None else int(1 / max(usage["use"], 0.01))
            best = min(fit, max(now, min(gain, _MOST_ON_A_CARD, int(layout.cores))))
            if best != now:
                cpu = min(request.cpu, max(1, layout.cores // best))
                resources = f"resources: {{cpu: {cpu:g}, gpu: {100 // best / 100:g}}}"
                text += f" `{resources}` would fill each card with {counted(best, 'run')}."
        yield text
