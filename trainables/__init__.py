"""What one run does. Importing this loads neither torch nor Ray; `trainables.tune` loads Ray."""

from trainables.conformance import ConformanceError, check
from trainables.context import device, stream_seed

__all__ = ["ConformanceError", "check", "device", "stream_seed"]
