"""A file that shows how it is read."""

import io
import threading


class WatchedFile(io.BytesIO):
    """Notes the thread and the size of each read, and counts the results that are still held."""

    def __init__(self, data):
        super().__init__(data)
        self.threads, self.sizes, self.held = set(), [], 0

    def read(self, size):
        file = self

        class Counted(bytes):
            def __del__(self):
                file.held -= 1
                file.threads.add(threading.get_ident())

        self.held += 1
        self.threads.add(threading.get_ident())
        self.sizes.append(size)
        return Counted(super().read(size))
