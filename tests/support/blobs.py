"""A store in memory that differs from s3fs in the ways that adlfs, Azure's file system, does."""

import threading
import zlib

import fsspec
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile

_WRITING = threading.Lock()


class BlobStore(MemoryFileSystem):
    """It lists `etag` in lower case, as gcsfs also does, and takes none of s3fs's options."""

    protocol = "blobs"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("blobs://"))

    def ls(self, path, detail=True, **options):
        entries = super().ls(path, detail, **options)
        for entry in entries if detail else ():
            if entry["type"] == "file":
                entry["etag"] = f'"{zlib.crc32(self.cat_file(entry["name"])):x}"'
        return entries

    def pipe_file(self, path, value, mode="overwrite"):
        with _WRITING:
            MemoryFileSystem().pipe_file(self._strip_protocol(path), value, mode=mode)

    def _open(self, path, mode="rb", **options):
        return _Upload(self, path, mode) if mode == "wb" else super()._open(path, mode, **options)


class _Upload(AbstractBufferedFile):
    """Published when it is closed, whatever `autocommit` says. `discard` does nothing."""

    def _upload_chunk(self, final=False):
        if final:
            self.fs.pipe_file(self.path, self.buffer.getvalue())
        return final


fsspec.register_implementation(BlobStore.protocol, BlobStore)
