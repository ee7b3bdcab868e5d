import contextlib
import csv
import gzip
import io
import json
import re
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from rollout.base.hashing import HashIndex
from rollout.config.problems import ProblemsConfig
from rollout.core.problem import Problem
from rollout.errors import UsageError
from rollout.problems import read_problems
from rollout.problems.ids import IdRegister
from rollout.problems.row import Row

# Each example overwrites the file of the last.
reusing_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])

questions = st.text("ab é数😀,;\t\n\"'\\{}$\u2028", max_size=12).map(
    lambda text: f"{text}?".strip()
)
tables = st.lists(st.tuples(questions, st.integers(-999, 999)), min_size=1, max_size=6)


def read(path, seed=0, **settings):
    return list(read_problems(ProblemsConfig(path=path and str(path), **settings), seed))


def as_rows(table):
    return [{"question": question, "answer": answer} for question, answer in table]


def essence(problems):
    return [(problem.id, problem.text, problem.gold) for problem in problems]


@reusing_files
@given(
    tables,
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from([str, str.upper, " {} ".format]),
    st.sampled_from([int, float]),
)
def test_every_format_gives_the_same_problems(
    load, tmp_path, table, delimiter, newline, encoding, header, number
):
    # In TSV, a cell whose lines hold tabs can also be read as rows of their own, and is refused.
    assume(delimiter != "\t" or not any("\t" in text and "\n" in text for text, _ in table))
    clean = essence(load(as_rows(table)))
    assert [(text, int(gold)) for _, text, gold in clean] == table

    rows = [{header("question"): text, header("answer"): number(gold)} for text, gold in table]
    delimited = io.StringIO()
    writer = csv.DictWriter(delimited, rows[0], delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    for name, text in [
        ("p.csv.gz", delimited.getvalue() + "\n"),
        ("p.json.gz", json.dumps(rows, indent=1)),
        ("p.jsonl.gz", "\n\n".join(json.dumps(row, ensure_ascii=False) for row in rows)),
    ]:
        content = gzip.compress(text.replace("\n", newline).encode(encoding))
        assert essence(load(content, name)) == clean
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "p.parquet")
    assert essence(read(tmp_path / "p.parquet")) == clean


@reusing_files
@given(st.lists(st.tuples(st.sampled_from("QR"), st.integers(1, 2)), min_size=1), tables, st.data())
def test_ids_survive_repeats_shuffling_and_appending(load, table, more, data):
    before = set(essence(load(as_rows(table))))
    after = load(as_rows(data.draw(st.permutations(table + more))))
    assert len(before) == len(table)
    assert len({problem.id for problem in after}) == len(table + more)
    assert before <= set(essence(after))


@reusing_files
@given(st.sampled_from(["p.json", "p.csv"]), st.integers(0, 60), st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(load, name, place, noise):
    rows = as_rows([("Q, really", 1), ("R", 2)])
    intact = json.dumps(rows) if name == "p.json" else 'question,answer\n"Q, really",1\nR,2\n'
    with contextlib.suppress(UsageError):
        problems = load(intact[:place].encode() + noise + intact[place + 1 :].encode(), name)
        assert all(problem.text and json.loads(problem.row) for problem in problems)


def test_repeats_are_kept_with_one_warning(load, caplog):
    problems = load([{"id": "a", "problem": "Q", "answer": 1}] * 20)
    assert [problem.id for problem in problems] == ["a", *(f"a#{n}" for n in range(2, 21))]
    [warning] = caplog.messages
    assert re.match(r"19 of 20 problems repeat.*line 2", warning)


def test_missing_golds_are_counted(load, caplog):
    problems = load([{"problem": "Q", "y": 1}, {"problem": "R"}], gold_column="y")
    assert [problem.gold for problem in problems] == ["1", None]
    assert "1 of 2 problems have no gold" in caplog.text


@pytest.mark.parametrize("change", [{"problem": "R"}, {"answer": 2}, {"s": "other"}])
def test_two_problems_with_one_id(load, change):
    row = {"id": 1, "problem": "Q", "answer": 1, "s": "text"}
    with pytest.raises(UsageError, match='line 2: the id "1"'):
        load([row, row | change], solutions_column="s")
    problems = load([row, row | change], solutions_column="s", id_column="none")
    assert len({problem.id.partition("#")[0] for problem in problems}) == 2


def test_ids_cost_under_40_bytes_each(monkeypatch):
    monkeypatch.setattr(HashIndex, "_MERGE_AT", 500)
    ids, row = IdRegister(), Row({}, "")
    tracemalloc.start()
    for number in range(20_000):
        ids.claim(Problem(str(number // 2), "Q"), row)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40 * len(ids) == 800_000


def test_partitions_divide_the_first_problems(save):
    path = save("".join(f'{{"problem": "Q{n}"}}\n' for n in range(40)) + "past the limit")
    parts = [read(path, limit=40, partition=f"{index}/3") for index in range(3)]
    assert all(parts)
    assert sorted(essence(p for part in parts for p in part)) == sorted(
        essence(read(path, limit=40))
    )


@pytest.mark.parametrize("partition", ["3/3", "0/0", "-1/2", "1", "a/b", ""])
def test_a_bad_partition(partition):
    with pytest.raises(UsageError, match="partition: must be i/k"):
        ProblemsConfig(partition=partition)


@pytest.mark.parametrize(
    ("name", "content"),
    [("p.jsonl", "\n"), ("p.json", "[]"), ("p.csv", "problem\n"), ("p.csv", "")],
)
def test_no_problems(load, name, content):
    with pytest.raises(UsageError, match="holds no problems"):
        load(content, name)


def test_builtin():
    problems = read("builtin:arithmetic")
    assert len(problems) == 100
    assert read("builtin:arithmetic", limit=150)[:100] == problems
    assert read("builtin:arithmetic", seed=1) != problems
    with pytest.raises(UsageError, match='did you mean "builtin:arithmetic"'):
        read("builtin:arithmetics")
    with pytest.raises(UsageError, match="not set"):
        read(None)


def test_gsm8k(data):
    problems = read(data / "gsm8k/test.jsonl")
    assert (len(problems), problems[0].gold) == (1319, "18")
    for problem in problems:
        assert problem.gold == json.loads(problem.row)["answer"].split()[-1].replace(",", "")
    with pytest.raises(UsageError, match="mixes splits"):
        read(data / "gsm8k")


def test_math500(data):
    problems = read(data / "math500")
    rows = [json.loads(problem.row) for problem in problems]
    assert [problem.id for problem in problems] == [row["unique_id"] for row in rows]
    pairs = zip(problems, rows, strict=True)
    assert [p.gold for p, row in pairs if p.gold != row["answer"]] == ["58500"]
    from_boxes = read(data / "math500", gold_column="solution")
    assert len(problems) == 500
    assert essence(from_boxes) == essence(problems)


def test_processbench(data):
    problems = read(data / "steps/processbench_gsm8k.json", steps_column="steps")
    assert len(problems) == 400
    for problem in problems:
        [solution] = problem.solutions
        assert len(solution.steps) == len(json.loads(problem.row)["steps"])
