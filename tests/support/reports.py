"""Runs with chosen samples, written straight through the store, and reports on them."""

import json

from rollout.analysis.flops import model_sizes
from rollout.analysis.report import make_report
from rollout.analysis.rows import measure
from rollout.config.settings import read_settings
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.loading.load import load
from rollout.runs.importing import prepare_import
from rollout.store.folder import Folder
from rollout.store.imported import Columns, Declared
from rollout.store.manifest import Manifest, ensure_manifest
from rollout.store.run import Run
from rollout.store.schema import Record
from rollout.store.shards import ShardLog
from tests.support.local import execute


def solution(position, group, score=None, **fields):
    """A candidate of 10 tokens. Group 0 is the right answer, and None is no answer."""
    verdict = {0: "correct", None: "unanswered"}.get(group, "wrong")
    usual = {"verdict": verdict, "correct": group == 0, "generated_tokens": 10, "candidate": True}
    usual |= {"finish_reason": "stop", "answer": None if group is None else str(group)}
    if score is not None:
        usual |= {"score_status": "scored", "verifier_tokens": 30}
    position = position if isinstance(position, tuple) else (position,)
    return Sample(position, answer_group=group, score=score, **usual | fields)


def solutions(groups, scores=None):
    scores = scores or [None] * len(groups)
    return [solution(i, *pair) for i, pair in enumerate(zip(groups, scores, strict=True))]


def stored(path, problems, *settings, first=0):
    """A run with a list of samples, or a whole `Record`, for each problem."""
    records = [
        each if isinstance(each, Record) else Record(Problem(f"p{i}", f"Problem {i}", "0"), each)
        for i, each in enumerate(problems, first)
    ]
    n = sum(sample.candidate for sample in records[0].samples)
    folder = Folder(str(path))
    ensure_manifest(folder, Manifest.of(load(read_settings([f"strategy.n={n}", *settings]))))
    half = len(records) // 2
    for shard in (records[:half], records[half:]):
        ShardLog(folder).append(shard)
    return Run(path)


def report_on(*runs, parameters=(), **options):
    return make_report([measure(run) for run in runs], model_sizes(runs, parameters), **options)


def points(report, run=0):
    """A run's points, by method and n."""
    return {(p.method, p.n): p for p in report.curves if p.run == report.runs[run].run}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def prepared_import(file, output, *settings, declared=None, **columns):
    given = read_settings([f"output={output}", *settings])
    return prepare_import(str(file), Columns(**columns), given, declared or Declared())


def imported(file, output, *settings, **columns):
    assert execute(prepared_import(file, output, *settings, **columns)) is None
    run = Run(output)
    assert run.failures() == []
    return run
