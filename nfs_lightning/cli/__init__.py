"""The command line: parse, call the API, write the run folder. PyTorch waits until the input has been checked."""

import atexit
import gc
import logging
import signal
import sys
from collections.abc import Sequence
from io import TextIOWrapper

from nfs_lightning.cli.arguments import parse
from nfs_lightning.errors import InputError

FULL_COLLECTION_AFTER = 1000
"""Collections of the middle generation. Importing PyTorch and Lightning takes fewer."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `nfs`, and return its exit status: 2 for faulty input, 1 for a failed read or write, 130 for Ctrl-C."""
    if arguments is None:  # the process is ours
        _collect_less()
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on standard error: a name such as TNF-α always prints
    logging.raiseExceptions = False  # on a full disk, each line of W&B's debug log would print a traceback
    handler = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        request = parse(sys.argv[1:] if arguments is None else arguments)
        from nfs_lightning.cli.commands import run

        print(run(request), end="", flush=True)
    except (InputError, OSError) as error:
        print("nfs: error:", *str(error).split(), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError:
        print("nfs: error: The job does not fit in the memory that is available.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, handler)
    return 0


def _collect_less() -> None:
    """Searching the libraries' objects for garbage, as they are imported and again at exit, outlasts a small job."""
    gc.set_threshold(*gc.get_threshold()[:2], FULL_COLLECTION_AFTER)
    atexit.register(gc.freeze)
