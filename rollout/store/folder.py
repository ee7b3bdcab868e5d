"""The few operations that a run needs of its storage, with the same guarantees on disk and S3."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rollout.base.hashing import digest
from rollout.base.locations import absolute, is_local, is_s3, locate
from rollout.base.transfer import download_rest
from rollout.errors import RolloutError, StorageError, UsageError

READERS = 16
_ABSENT = (FileNotFoundError, NotADirectoryError)


class Folder:
    """A file appears whole or not at all. Any fault raises `StorageError`."""

    def __init__(self, url: str) -> None:
        self._filesystem, self._path = locate(url)
        self.url = absolute(url)
        self.local = is_local(url)

    def create(self, name: str, data: bytes) -> None:
        """Write a file unless it exists.

        After a `StorageError` the file may be absent, another writer's or our own: only reading it
        back can tell, since a reply can be lost and servers refuse in different ways.
        """
        with self._reporting(name):
            if self.local:
                with self._staged(name, os.link) as file:
                    file.write(data)
            else:
                # A chunk as large as the data keeps it to one conditional PUT. The option is
                # s3fs's own: adlfs would hand it on to Azure's client.
                options = {"chunksize": max(len(data), 8 << 20)} if is_s3(self.url) else {}
                self._filesystem.pipe_file(f"{self._path}/{name}", data, mode="create", **options)

    def put(self, name: str, data: bytes) -> None:
        """Write a file that has one writer, replacing any earlier version."""
        with self._reporting(name):
            if self.local:
                with self._staged(name, os.replace) as file:
                    file.write(data)
            else:
                self._filesystem.pipe_file(f"{self._path}/{name}", data)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """As `put`, for a file too large for memory. It appears if the block raises nothing.

        The block may close the file, to learn before then that all of it could be written.
        """
        with self._reporting(name):
            if self.local:
                with self._staged(name, os.replace) as file:
                    yield file
                return
            upload = self._filesystem.open(f"{self._path}/{name}", "wb", autocommit=False)
            try:
                yield upload
                upload.close()
                upload.commit()
            except BaseException:
                with contextlib.suppress(Exception):
                    # Marked, not closed: adlfs ignores `autocommit`, and publishes on closing.
                    upload.closed = True
                with contextlib.suppress(Exception):
                    upload.discard()
                raise

    def discard_unfinished(self, name: str) -> None:
        """Remove what a killed writer of this file left: a hidden file, or an upload's parts."""
        if self.local:
            final = Path(self._path, name)
            with self._reporting(name):
                for staged in final.parent.glob(f"{_staging_prefix(final)}*.tmp"):
                    staged.unlink(missing_ok=True)
        elif is_s3(self.url):
            bucket, key, _ = self._filesystem.split_path(f"{self._path}/{name}")
            call = partial(self._filesystem.call_s3, Bucket=bucket)
            # A role may write without the right to list uploads, and an upload may end meanwhile.
            with self._reporting(name), contextlib.suppress(PermissionError, FileNotFoundError):
                for upload in call("list_multipart_uploads", Prefix=key).get("Uploads", ()):
                    if upload["Key"] == key:
                        call("abort_multipart_upload", Key=key, UploadId=upload["UploadId"])

    def upload(self, name: str, source: Path) -> None:
        with open(source, "rb") as file, self.writing(name) as copy:
            shutil.copyfileobj(file, copy, 8 << 20)

    def download(self, name: str, target: Path) -> None:
        with self._reporting(name):
            target.unlink(missing_ok=True)
            download_rest(self._filesystem, f"{self._path}/{name}", target)

    def exists(self, name: str) -> bool:
        with self._reporting(name), contextlib.suppress(*_ABSENT):
            self._filesystem.info(f"{self._path}/{name}")
            return True
        return False

    def read(self, name: str) -> bytes | None:
        with self._reporting(name), contextlib.suppress(*_ABSENT):
            return bytes(self._filesystem.cat_file(f"{self._path}/{name}"))
        return None

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[BinaryIO | None]:
        """For reading parts of a file: nothing is read ahead."""
        with self._reporting(name), contextlib.ExitStack() as stack:
            try:
                file = self._filesystem.open(f"{self._path}/{name}", "rb", cache_type="none")
            except FileNotFoundError:
                yield None
            else:
                yield stack.enter_context(file)

    def names(self, folder: str, suffix: str) -> list[str]:
        with self._reporting(folder), contextlib.suppress(*_ABSENT):
            paths = self._filesystem.ls(f"{self._path}/{folder}", detail=False)
            return sorted(f"{folder}/{Path(path).name}" for path in paths if path.endswith(suffix))
        return []

    def read_all(self, folder: str, suffix: str) -> list[tuple[str, bytes]]:
        """Each file's name and content, but for those that are deleted meanwhile."""
        names = self.names(folder, suffix)
        with ThreadPoolExecutor(READERS) as readers:
            contents = zip(names, readers.map(self.read, names), strict=True)
            return [(name, data) for name, data in contents if data is not None]

    def delete(self, name: str) -> None:
        with self._reporting(name), contextlib.suppress(FileNotFoundError):
            self._filesystem.rm_file(f"{self._path}/{name}")

    def check_writable(self) -> None:
        """Raise `UsageError` unless files can be created exclusively. It leaves nothing behind."""
        probe = f".probe-{uuid.uuid4().hex}"
        folder = self
        if self.local and not os.path.exists(self._path):
            folder = Folder(str(next(p for p in Path(self._path).parents if os.path.exists(p))))
        try:
            folder.create(probe, b"first")
            with contextlib.suppress(StorageError):
                folder.create(probe, b"second")
            exclusive = folder.read(probe) == b"first"
            folder.delete(probe)
        except StorageError as error:
            raise UsageError(f"output: cannot write to {self.url}: {error.__cause__}") from error
        if not exclusive:
            raise UsageError(
                f"output: {self.url} ignores conditional writes (If-None-Match), so two writers "
                "could overwrite each other's results; use a store that supports them"
            )

    @contextlib.contextmanager
    def _staged(self, name: str, publish: Callable[[Path, Path], None]) -> Iterator[BinaryIO]:
        final = Path(self._path, name)
        final.parent.mkdir(parents=True, exist_ok=True)
        staged = final.with_name(f"{_staging_prefix(final)}{uuid.uuid4().hex}.tmp")
        try:
            with open(staged, "xb") as file:
                yield file
            _sync(staged)
            publish(staged, final)
        finally:
            staged.unlink(missing_ok=True)
        _sync(final.parent)

    @contextlib.contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        try:
            yield
        except RolloutError:
            raise
        except Exception as error:  # botocore, aiohttp and pyarrow share no base class.
            raise StorageError(f"{self.url}/{name}: {error}") from error


def _staging_prefix(final: Path) -> str:
    return f".{digest(os.fsencode(final.name), size=4)}-"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
