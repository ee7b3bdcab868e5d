"""The card's time, which all the engines on it share. Their steps take turns, in order of asking.

A real card switches between processes every few milliseconds. Either way, the work adds up.
"""

import fcntl
import os
import struct
import time

_TIME = struct.Struct("d")


class Clock:
    """One engine's view of a card. The file holds the time at which each device is next free."""

    def __init__(self, path, device=0):
        self._path, self._offset = path, device * _TIME.size
        self._ready_at = 0.0

    def take(self, seconds, continues):
        """Wait for the end of a step.

        If it `continues` the last step's requests, a real engine would have scheduled it while
        that one ran. Otherwise it begins no earlier than now.
        """
        end = self.reserve(seconds, self._ready_at if continues else time.monotonic())
        self._ready_at = max(end, time.monotonic())
        time.sleep(max(0.0, end - time.monotonic()))

    def reserve(self, seconds, earliest):
        """The end of the first free turn that begins at `earliest` or later."""
        with open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", 0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(self._offset)
            [free_at] = _TIME.unpack(file.read(_TIME.size) or _TIME.pack(0.0))
            end = max(free_at, earliest) + seconds
            file.seek(self._offset)
            file.write(_TIME.pack(end))
        return end
