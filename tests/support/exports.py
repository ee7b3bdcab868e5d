"""Exports of runs with chosen samples."""

from dataclasses import replace

import pyarrow.parquet as pq

from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.exports.export import export
from rollout.exports.options import ExportOptions
from rollout.store.schema import Record
from tests.support.reports import solution, stored

ASKED = (Message("user", "Solve it."),)


def said(position, text, right, **fields):
    """A whole solution. `right` is None for one with no answer."""
    group = None if right is None else int(not right)
    usual = {"text": text, "steps": tuple(text.split("\n\n")), "prompt": ASKED}
    return solution(position, group, **usual | {"length_tokens": len(text.split())} | fields)


def unjudged(position, text, **fields):
    sample = said(position, text, None, verdict="no_gold", correct=None)
    return replace(sample, **fields)


def open_run(path, samples, *settings):
    """A run of one open prompt, with no grader."""
    return stored(path, [Record(Problem("p", "Solve it."), samples)], "grader.name=none", *settings)


def exported(run, to, format, **options):
    """The training rows, and the summary."""
    summary = export(run, ExportOptions(format, str(to), **{"validation": 0} | options))
    return pq.read_table(f"{to}/train.parquet").to_pylist(), summary


def replies(rows, column="completion"):
    return [row[column][0]["content"] for row in rows]
