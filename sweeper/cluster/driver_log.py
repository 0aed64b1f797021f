"""Keep the messages of a driver on a cluster in the sweep folder, which outlives the cluster."""

import contextlib
import io
import logging
import time
import traceback
import uuid
from collections.abc import Iterator

from analysis.record import Sweep
from analysis.record.folder import DRIVER_LOGS
from sweeper.control.background import repeating
from sweeper.planning import manifest
from sweeper.project.masking import Mask
from sweeper_common.errors import InputError

_STORE_SECONDS = 5.0


@contextlib.contextmanager
def kept(folder: Sweep) -> Iterator[None]:
    """Store what is logged in the block, and the error that ends it. Raises `InputError`."""
    manifest.read(folder)  # This refuses someone else's folder.
    started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    name, text, stored = f"{DRIVER_LOGS}/{started}-{uuid.uuid4().hex[:6]}.log", io.StringIO(), ""
    logger, handler = logging.getLogger("sweeper"), logging.StreamHandler(text)

    def store() -> None:
        nonlocal stored
        with contextlib.suppress(OSError):  # The sweep itself will say if the store stays away.
            if (latest := text.getvalue()) != stored:
                folder.write(name, Mask().hide_in(latest).encode(errors="replace"), durable=False)
                stored = latest

    logger.addHandler(handler)
    try:
        with repeating(_STORE_SECONDS, store, max_share=0.1):
            yield
    except (InputError, OSError) as error:
        text.write(f"error: {error}\n")
        raise
    except Exception as error:
        if not hasattr(error, "exit_code"):  # With one, it is how a command exits.
            traceback.print_exc(file=text)
        raise
    finally:
        logger.removeHandler(handler)
        store()


def read(folder: Sweep) -> str:
    """Return what the folder's drivers have logged, the earliest first."""
    parts = (folder.read(f"{DRIVER_LOGS}/{name}") for name in sorted(folder.names(DRIVER_LOGS)))
    return b"".join(filter(None, parts)).decode(errors="replace")
