"""The `rollout` command. Results go to standard output; progress and errors to standard error."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence

from rollout.base.errors import RolloutError, RunStopped
from rollout_jobs import commands
from rollout_jobs.submit import command as submit


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    return commands.parse(argv, {**commands.COMMANDS, "submit": submit})


def main(argv: Sequence[str] | None = None) -> int:
    """0: complete. 1: problems failed, or the run was cut short. 2: bad usage, config or input."""
    options = parse(argv)
    log = logging.getLogger("rollout")
    log.handlers, log.propagate = [_Messages()], False
    try:
        status: int = options.main(options)
        sys.stdout.flush()
    except RolloutError as error:
        print(f"rollout: {error}", file=sys.stderr)
        return 1 if isinstance(error, RunStopped) else 2
    except KeyboardInterrupt:
        print("rollout: interrupted; run the same command again to resume", file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looks up the stream each time, since the live display replaces it.
        print(f"rollout: {record.getMessage()}", file=sys.stderr)
