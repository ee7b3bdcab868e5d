"""The bucket policy against the calls that Rollout really makes to an S3 server."""

from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

import pytest
import s3fs
from aiobotocore.client import AioBaseClient
from huggingface_hub import constants

from rollout.config.model import ModelConfig
from rollout.config.settings import read_settings
from rollout.core.outcome import Failure
from rollout.exports.export import export
from rollout.exports.options import ExportOptions
from rollout.loading.load import load
from rollout.models import files
from rollout.runs.plan import make_plan
from rollout.store.failures import write_failures
from rollout.store.folder import Folder
from rollout.store.run import Run
from rollout.training.train import train
from rollout.training.trainer import fit
from tests.support.local import SIMULATED, simulate
from tests.support.toy import byte_model, train_config

ACTIONS = {
    **dict.fromkeys(("GetObject", "HeadObject"), "s3:GetObject"),
    **dict.fromkeys(("ListObjectsV2", "HeadBucket"), "s3:ListBucket"),
    "ListMultipartUploads": "s3:ListBucketMultipartUploads",
    **dict.fromkeys(("PutObject", "UploadPart"), "s3:PutObject"),
    **dict.fromkeys(("CreateMultipartUpload", "CompleteMultipartUpload"), "s3:PutObject"),
    "DeleteObject": "s3:DeleteObject",
}


class Call(NamedTuple):
    action: str
    key: str | None = None
    prefix: str | None = None
    if_none_match: str | None = None


def listed(value):
    return value if isinstance(value, list) else [value]


def grants(statement, role, call):
    """The resources by which a statement covers a call. It knows only the policy's conditions."""
    principal = statement["Principal"]
    if principal != "*" and not principal["AWS"].endswith(f":role/rollout-{role}"):
        return []
    if not any(fnmatchcase(call.action, action) for action in listed(statement["Action"])):
        return []
    match statement.get("Condition"):
        case {"StringLike": {"s3:prefix": pattern}}:
            holds = any(fnmatchcase(call.prefix or "", each) for each in listed(pattern))
        case {"Null": {"s3:if-none-match": "true"}}:
            holds = call.if_none_match is None
        case {"Bool": {"aws:SecureTransport": "false"}}:
            holds = False
        case other:
            holds = True
            assert other is None
    name = "arn:aws:s3:::my-bucket" + (f"/{call.key}" if call.key else "")
    return [r for r in listed(statement["Resource"]) if holds and fnmatchcase(name, r)]


@pytest.fixture
def statements(infra):
    return infra("aws/bucket-policy.json")["Statement"]


def allows(statements, role, call):
    return {s["Effect"] for s in statements if grants(s, role, call)} == {"Allow"}


@pytest.fixture
def calls(s3_url, monkeypatch, tmp_path):
    """Every call from now on, to a bucket that holds problems and a model."""
    store = s3fs.S3FileSystem()
    store.mkdir("my-bucket")
    store.pipe_file("my-bucket/problems/a.jsonl", b'{"problem": "One?", "gold": "1"}')
    store.pipe({f"my-bucket/models/m/{n}": b"{}" for n in ("config.json", "model.safetensors")})
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path))
    recorded, call = set(), AioBaseClient._make_api_call

    def record(client, operation, given):
        details = map(given.get, ("Key", "Prefix", "IfNoneMatch"))
        recorded.add(Call(ACTIONS[operation], *details))
        return call(client, operation, given)

    with monkeypatch.context() as patch:
        patch.setattr(AioBaseClient, "_make_api_call", record)
        yield recorded
    store.rm("my-bucket", recursive=True)


def test_the_head_may_do_what_runs_need_and_no_more(statements, calls, monkeypatch):
    first, settings = "s3://my-bucket/runs/first", ("problems.limit=3", "strategy.n=2")
    with monkeypatch.context() as patch:  # As in a long run: the journal first, shards later.
        patch.setattr("rollout_actors.driver.flushing.JOURNAL_SECONDS", 0)
        pace = ("generator.max_requests=1", "generator.simulation.token_seconds=0.01")
        simulate(first, *settings, *pace)
    done = Run(first).table()["problem_id"][0].as_py()
    write_failures(Folder(first), "earlier", [Failure(done, "RequestError", "since solved")])
    simulate(first, *settings, "problems.limit=4")
    simulate("s3://my-bucket/runs/second", *settings, f"reuse={first}")
    simulate("s3://my-bucket/runs/third", "problems.path=s3://my-bucket/problems/*.jsonl")
    make_plan(load(read_settings([*SIMULATED, *settings])), first)
    files.fetch_settings(ModelConfig(model="s3://my-bucket/models/m"))

    assert [call for call in calls if not allows(statements, "head", call)] == []
    for statement in statements:
        if statement["Effect"] == "Allow" and statement["Principal"]["AWS"].endswith("head"):
            used = {resource for call in calls for resource in grants(statement, "head", call)}
            assert used == set(listed(statement["Resource"]))


def test_a_worker_may_fetch_a_model(statements, calls):
    folder = files.fetch(ModelConfig(model="org/m", weights="s3://my-bucket/models/m"))
    assert (folder / "model.safetensors").exists()
    assert calls and [call for call in calls if not allows(statements, "worker", call)] == []
    # With so narrow a right to list, S3 would answer 403 for an absent key, and not 404.
    read = {call.key for call in calls if call.action == "s3:GetObject"}
    assert read == {"models/m/config.json", "models/m/model.safetensors"}


def test_the_head_may_export_and_a_worker_may_train(statements, calls, tmp_path):
    def fit_as_worker(job):
        assert [call for call in calls if not allows(statements, "head", call)] == []
        job = replace(
            job, config=replace(job.config, training=replace(job.config.training, gpus=0))
        )
        calls.clear()
        fit(job)
        files.fetch(ModelConfig(model=job.config.output))
        assert [call for call in calls if not allows(statements, "worker", call)] == []

    run, data = simulate(tmp_path / "run", "problems.limit=4"), "s3://my-bucket/runs/orm/data"
    export(run, ExportOptions("unpaired", data))
    where = (f"data={data}", "output=s3://my-bucket/runs/orm/model")
    often = ("training.steps=3", "training.batch_size=2", "training.checkpoint_seconds=0")
    config = train_config(f"model={byte_model(tmp_path / 'base')}", *where, *often)
    assert train(config, fit_as_worker).steps == 3


@pytest.mark.parametrize(
    ("role", "call"),
    [
        ("head", Call("s3:DeleteObject", "runs/r/samples/part-000000.parquet")),
        ("head", Call("s3:PutObject", "runs/r/samples/part-000000.parquet")),
        ("head", Call("s3:PutObject", "runs/r/run.json")),
        ("head", Call("s3:PutObject", "problems/a.jsonl")),
        ("head", Call("s3:PutObject", "models/m/config.json")),
        ("worker", Call("s3:GetObject", "runs/r/run.json")),
        ("worker", Call("s3:PutObject", "runs/r/samples/part-000000.parquet")),
        ("worker", Call("s3:PutObject", "models/m/config.json")),
        ("worker", Call("s3:ListBucket", prefix="runs/")),
    ],
)
def test_nobody_may_harm_finished_work_or_inputs(statements, role, call):
    assert not allows(statements, role, call)
