"""Copies a large file out of a store, so that a broken connection costs one part of it."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import fsspec

PART_BYTES = 16 << 20
_STREAMS = 16


def download_rest(filesystem: fsspec.AbstractFileSystem, path: str, target: Path) -> None:
    """Append to `target` what it lacks of the file at `path`.

    Parts are read in parallel and written in order, so after any failure `target` is a prefix of
    the file. s3fs retries a ranged read whose body breaks off, which its `get_file` does not.
    """
    size = filesystem.size(path)

    def read(start: int) -> bytes:
        end = min(start + PART_BYTES, size)
        part = bytes(filesystem.cat_file(path, start=start, end=end))
        if len(part) != end - start:
            raise OSError(f"{path}: asked for {end - start} bytes at {start}, and got {len(part)}")
        return part

    with open(target, "ab") as file, ThreadPoolExecutor(_STREAMS) as streams:
        reads: deque[Future[bytes]] = deque()
        for start in range(file.tell(), size, PART_BYTES):
            if len(reads) == _STREAMS:
                file.write(reads.popleft().result())
            reads.append(streams.submit(read, start))
        while reads:
            file.write(reads.popleft().result())
