"""One path type for disk and object storage."""

import os
import re

import fsspec

from rollout.errors import UsageError

_CREDENTIALS = re.compile(r"^\w+://[^/]*:[^/]*@")


def is_local(url: str) -> bool:
    return "://" not in url or url.startswith("file://")


def is_s3(url: str) -> bool:
    return url.startswith(("s3://", "s3a://"))


def absolute(url: str) -> str:
    """`url` in a form that means the same from any working directory."""
    if is_local(url):
        return os.path.abspath(os.path.expanduser(url.removeprefix("file://")))
    return url.rstrip("/")


def locate(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system that holds `url`, and the path within it."""
    if _CREDENTIALS.match(url):
        raise UsageError("a path holds a password; pass credentials through the environment")
    # A cached listing never expires, so it would hide the files of other writers.
    options = {} if is_local(url) else {"use_listings_cache": False}
    if is_s3(url):
        options["fixed_upload_size"] = True  # Cloudflare R2 refuses parts of unequal sizes.
    try:
        filesystem, path = fsspec.core.url_to_fs(absolute(url), **options)
    except (ValueError, ImportError) as error:
        raise UsageError(f"{url}: {error}") from error
    return filesystem, path


def may_be_folder(url: str) -> bool:
    """False for a glob and for an address on the web, where Rollout stores nothing."""
    return "*" not in url and not url.startswith(("hf://", "http://", "https://"))
