"""Publishing, through huggingface_hub, in a process whose HF_ENDPOINT is a mock on loopback."""

import json
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rollout
from rollout_jobs.cli import main
from tests.support.hub import TOKEN, Dataset, Hub
from tests.support.local import simulate
from tests.support.reports import write_rows

TO = "hf://datasets/team/sums"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("run"), "problems.limit=20", "strategy.n=2")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The library reads its environment once, on import."""
    spawning = multiprocessing.get_context("spawn")
    with Hub() as hub, ProcessPoolExecutor(1, spawning) as process:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.MonkeyPatch.context() as patch:
            home = str(tmp_path_factory.mktemp("home"))
            settings = {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "HF_HOME": home}
            settings |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
            for name, value in settings.items():
                patch.setenv(name, value)
            process.submit(int).result()
        yield hub, process
        hub.shutdown()


@pytest.fixture
def hub(served):
    served[0].reset()
    return served[0]


@pytest.fixture
def publish(served, run):
    def publish(to=TO, **options):
        return served[1].submit(rollout.export, run.path, format="sft", to=to, **options).result()

    return publish


def test_the_command_makes_a_private_dataset_in_one_commit(served, hub, run, tmp_path):
    command = ["export", run.path, "--format=sft", "--validation=0.3", "--to"]
    assert served[1].submit(main, [*command, TO]).result() == 0
    assert main([*command, str(tmp_path)]) == 0
    dataset = hub.datasets["team/sums"]
    assert dataset.private and dataset.commits == 1
    for name in ("train.parquet", "validation.parquet"):
        assert pq.read_table(pa.BufferReader(dataset.files[name])) == pq.read_table(tmp_path / name)
    card = dataset.files["README.md"].decode()
    assert "path: train.parquet" in card and run.path not in card and TOKEN not in card


def test_a_public_dataset_is_written_only_on_request(hub, publish):
    dataset = hub.datasets["team/sums"] = Dataset(private=False)
    with pytest.raises(rollout.UsageError, match="is public; add public=True"):
        publish(overwrite=True)
    assert not hub.blobs and not dataset.commits
    assert publish(public=True).files["train"] == f"{TO}/train.parquet"
    publish("hf://datasets/team/new", public=True)
    assert dataset.commits == 1 and not hub.datasets["team/new"].private


def test_a_private_dataset_is_never_opened(hub, publish):
    hub.datasets["team/sums"] = Dataset()
    with pytest.raises(rollout.UsageError, match="is private"):
        publish(public=True)


def test_a_dataset_that_appears_in_public_during_the_export_gets_nothing(hub, publish):
    hub.before_create = lambda: hub.datasets.update({"team/sums": Dataset(private=False)})
    with pytest.raises(rollout.UsageError, match="is public"):
        publish()
    assert not hub.blobs and not hub.datasets["team/sums"].commits


def test_overwriting_leaves_no_stale_file_and_spares_the_users_own(hub, publish, run, tmp_path):
    secret = next(run.records()).problem
    publish(validation=0.3, exclude=write_rows(tmp_path / "a.jsonl", [{"question": secret.text}]))
    files = hub.datasets["team/sums"].files
    entry = json.loads(files["excluded.log"])
    assert (entry["problem_id"], entry["evaluation_problem"]) == (secret.id, 1)
    assert secret.text.encode() not in files["excluded.log"] + files["README.md"]
    files["LICENSE"] = b"mine"
    with pytest.raises(rollout.UsageError, match="holds an export; add overwrite=True"):
        publish()
    publish(overwrite=True, encoding="jsonl", validation=0)
    assert set(files) == {".gitattributes", "LICENSE", "README.md", "train.jsonl"}


@pytest.mark.parametrize("name", ["README.md", "train.parquet", "data/train-0.parquet"])
def test_someone_elses_dataset_is_never_changed(hub, publish, name):
    dataset = hub.datasets["team/sums"] = Dataset(files={name: b"mine"})
    with pytest.raises(rollout.UsageError, match="not an export's"):
        publish(overwrite=True)
    assert not dataset.commits


def test_each_fault_names_its_cause_and_changes_nothing(hub, publish):
    for to in ("hf://team/sums", "hf://datasets/sums", f"{TO}/train.parquet"):
        with pytest.raises(rollout.UsageError, match="as hf://datasets/OWNER/NAME"):
            publish(to)
    with pytest.raises(rollout.UsageError, match="would be empty"):
        publish(min_tokens=10**6)
    assert not hub.datasets
    publish()
    hub.takes_commits = False
    with pytest.raises(rollout.RunStopped, match=r"(?s)not published.*storage is full"):
        publish(overwrite=True, validation=0.5)
    assert hub.datasets["team/sums"].commits == 1
    hub.token = "another"
    with pytest.raises(rollout.UsageError, match=r"cannot be used.*token"):
        publish()
