"""Which files a training's `data` stands for."""

from rollout.base.locations import may_be_folder
from rollout.errors import UsageError
from rollout.exports.destination import CARD_MARK, Destination
from rollout.store.run_as_input import is_run


def find_splits(data: str) -> tuple[str, str | None]:
    """An export's training and validation files. Any other path is all for training."""
    if is_run(data):
        raise UsageError(
            f"data: {data} is a run; first choose what to train on, as in: "
            f"rollout export {data} --format unpaired --to FOLDER"
        )
    export = find_export(data)
    if not export:
        return data, None
    if not export.folder.exists(export.files["train"]):
        raise UsageError(f"data: the export at {data} was interrupted; run it again")
    has_validation = export.folder.exists(export.files["validation"])
    return export.url("train"), export.url("validation") if has_validation else None


def find_export(url: str) -> Destination | None:
    """The export that a path names, finished or not."""
    if not may_be_folder(url):
        return None
    try:
        export = Destination(url)
    except UsageError:  # The name is that of another kind of file.
        return None
    if CARD_MARK.encode() not in (export.folder.read(export.card) or b""):
        return None
    if export.is_file or export.folder.exists(export.files["train"]):
        return export
    return Destination(url, "jsonl")
