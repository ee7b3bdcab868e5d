"""`rollout export`: write a training set, and print what each filter dropped."""

from argparse import Namespace
from dataclasses import fields

from rollout.base.errors import RunStopped, StorageError
from rollout.exports.destination import Destination
from rollout.exports.export import export
from rollout.exports.options import ExportOptions
from rollout.store.run import Run


def export_run(arguments: Namespace) -> int:
    given = {field.name: getattr(arguments, field.name) for field in fields(ExportOptions)}
    given["exclude"] = tuple(given["exclude"] or ())
    options = ExportOptions(**{name: value for name, value in given.items() if value is not None})
    run = Run(arguments.path)
    try:
        summary = export(run, options)
    except StorageError as error:
        raise RunStopped(f"the export was not written: {error}") from error
    to = Destination(options.to, options.encoding)
    simulated = ", simulated" if run.manifest.simulated else ""
    print(*summary.lines(), sep="\n")
    print(f"wrote {to.url('train')} ({summary.format}, as {summary.layout}{simulated})")
    return 0
