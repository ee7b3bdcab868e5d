"""The `rollout` command. Results go to standard output; progress and errors to standard error."""

import argparse
import errno
import logging
import os
import sys
import traceback
from collections.abc import Sequence

from rollout.base.printable import inert
from rollout.errors import RolloutError, RunStopped
from rollout_jobs import commands
from rollout_jobs.streams import discard, guarded_streams
from rollout_jobs.submit import command as submit

FINAL_STATUS = "ROLLOUT_FINAL_STATUS"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    return commands.parse(argv, {**commands.COMMANDS, "submit": submit})


def main(argv: Sequence[str] | None = None) -> int:
    """0: complete. 1: problems failed, or the run was cut short. 2: bad usage, config or input.

    If `ROLLOUT_FINAL_STATUS` is set, an ending that no retry can get past gives that status.
    """
    log = logging.getLogger("rollout")
    log.handlers, log.propagate = [_Messages()], False
    with guarded_streams():
        asked = os.environ.get(FINAL_STATUS) or None
        if asked and asked not in map(str, range(3, 126)):
            _say(f"{FINAL_STATUS}: must be a whole number from 3 to 125, not {asked}")
            return 2
        return _carry_out(argv, int(asked) if asked else None)


def _carry_out(argv: Sequence[str] | None, final_status: int | None) -> int:
    try:
        options = parse(argv)
    except SystemExit as ending:  # argparse has said why.
        if final_status and ending.code:
            return final_status
        raise
    status: int = 0
    try:
        status = options.main(options)
        sys.stdout.flush()
    except RolloutError as error:
        _say(str(error))
        if final_status and error.is_final:
            return final_status
        return 1 if isinstance(error, RunStopped) else 2
    except KeyboardInterrupt:
        _say("interrupted; run the same command again to resume")
        return 1
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        discard(sys.stdout)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            _say(f"a disk is full: {error}; free some space, or for temporary files set TMPDIR")
        else:
            traceback.print_exc()  # Here, because its text too must be made inert.
        return 1
    return status


def _say(message: str) -> None:
    # Looks up the stream each time, since the live display replaces it.
    print(f"rollout: {inert(message)}", file=sys.stderr)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage())
