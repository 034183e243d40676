"""The command line. Slow imports wait until the arguments and the data have been checked."""

import signal
import sys
from collections.abc import Sequence

from nfs_lightning.cli.arguments import parse
from nfs_lightning.errors import InputError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `nfs`, and return its exit status: 2 for faulty input, 1 for a failed read or write, 130 for Ctrl-C."""
    handler = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        request = parse(sys.argv[1:] if arguments is None else arguments)
        from nfs_lightning.cli.running import run

        run(request)
    except (InputError, OSError) as error:
        print("nfs: error:", *str(error).split(), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, handler)
    return 0
