"""A dataset on the Hugging Face Hub as a destination. It changes in one commit, or not at all."""

import contextlib
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from rollout.base.options import flag
from rollout.errors import RolloutError, RunStopped, UsageError
from rollout.exports.destination import CARD_MARK, Destination, SplitWriter

if TYPE_CHECKING:
    from huggingface_hub import DatasetInfo

_ADDRESS = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)/?")
_IN_A_NEW_REPOSITORY = {".gitattributes"}


class HubDestination(Destination):
    """The export is written to `staging`, an empty local folder, and then published."""

    is_published = True

    def __init__(self, url: str, encoding: str | None, public: bool, staging: str) -> None:
        from huggingface_hub import HfApi

        address = _ADDRESS.fullmatch(url)
        if not address:
            raise UsageError(f"{flag('to')}: name a dataset on the hub as hf://datasets/OWNER/NAME")
        super().__init__(f"{staging}/export", encoding)
        self._api, self._id, self._public = HfApi(), address[1], public
        self._url, self._overwrite = url.rstrip("/"), False

    def address(self, name: str) -> str:
        return f"{self._url}/{name}"

    def check_free(self, overwrite: bool) -> None:
        from huggingface_hub.errors import RepositoryNotFoundError

        self._overwrite = overwrite
        with _blaming(UsageError, f"{flag('to')}: {self._url} cannot be used"):
            self._api.whoami()  # Without a token, a private dataset looks like none.
            with contextlib.suppress(RepositoryNotFoundError):
                self._check(self._api.dataset_info(self._id))

    @contextlib.contextmanager
    def writing(self, schema: pa.Schema, card: Callable[[], str]) -> Iterator[SplitWriter]:
        with super().writing(schema, card) as writer:
            yield writer
        with _blaming(RunStopped, f"the export was not published to {self._url}"):
            self._publish()

    def _publish(self) -> None:
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        api, private = self._api, not self._public
        api.create_repo(self._id, repo_type="dataset", private=private, exist_ok=True)
        dataset = api.dataset_info(self._id)
        self._check(dataset)  # Someone may have made or changed it during the export.
        new = {path.name: path for path in sorted(Path(self.folder.url).iterdir())}
        stale = _files(dataset).intersection(self.replaced) - new.keys()
        api.create_commit(
            self._id,
            [
                *(CommitOperationAdd(name, path) for name, path in new.items()),
                *(CommitOperationDelete(name) for name in sorted(stale)),
            ],
            commit_message="Export a training set with Rollout",
            repo_type="dataset",
            parent_commit=dataset.sha,
        )

    def _check(self, dataset: "DatasetInfo") -> None:
        """A dataset's visibility is never changed, and nor is one that an export did not make."""
        where, public = f"{flag('to')}: {self._url}", flag("public", True)
        if not dataset.private and not self._public:
            raise UsageError(f"{where} is public; add {public} to let anyone read the export")
        if dataset.private and self._public:
            raise UsageError(f"{where} is private; leave out {public}, or open it on the hub first")
        files = _files(dataset) - _IN_A_NEW_REPOSITORY
        if files and not (self.card in files and CARD_MARK.encode() in self._card_of(dataset)):
            raise UsageError(f"{where} has files that are not an export's; name another dataset")
        if not self._overwrite and not files.isdisjoint(self.replaced):
            raise UsageError(f"{where} holds an export; add {flag('overwrite', True)}")

    def _card_of(self, dataset: "DatasetInfo") -> bytes:
        with tempfile.TemporaryDirectory() as cache:
            path = self._api.hf_hub_download(
                self._id, self.card, repo_type="dataset", revision=dataset.sha, cache_dir=cache
            )
            return Path(path).read_bytes()


def _files(dataset: "DatasetInfo") -> set[str]:
    return {file.rfilename for file in dataset.siblings or ()}


@contextlib.contextmanager
def _blaming(kind: type[RolloutError], what: str) -> Iterator[None]:
    try:
        yield
    except RolloutError:
        raise
    except Exception as error:  # The hub's client, its HTTP library and Xet share no base class.
        raise kind(f"{what}: {error}") from error
