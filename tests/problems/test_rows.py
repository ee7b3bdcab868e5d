import gzip
import json
import os
import tracemalloc

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollout.errors import UsageError
from rollout.problems.formats import json as json_format
from rollout.problems.rows import read_rows

ROWS = [{"q": 'é, "a"\nb', "a": "1"}, {"q": "c", "a": ""}]
CSV = 'q,a\n"é, ""a""\nb",1\nc,\n'
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


def values(path):
    return [row.values for row in read_rows(str(path))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.jsonl", "\ufeff" + JSONL.replace("\n", "\r\n\r\n\ufeff")),
        ("p.json", JSONL),
        ("p.jsonl", json.dumps(ROWS, indent=2)),
        ("p.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0)),
        ("P.CSV", CSV),
        ("p.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("p.csv", CSV.replace("\n", "\r")),
        ("p.csv", '\nsep=;\n q ; a ;\n;;\n"é, ""a""\nb"; 1;\n\nq;a;\nc;;'),
        ("p.csv", ',q,a\n0,"é, ""a""\nb",1\n1,c,\n'),
        ("p.tsv", 'q\ta\n"é, ""a""\nb"\t1\nc\t\n'),
        ("what [is] this?.csv", CSV),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_files_as_people_save_them(save, name, content):
    assert values(save(content, name)) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.jsonl", '{"q": 1}\n\n{"q": \n{"q": 2}\n', "line 3: not valid JSON"),
        ("p.jsonl", '{"q": 1}\n{"q": "cut', "line 2: not valid JSON"),
        ("p.jsonl", r'{"q": "\sqrt 2"}', "line 1: .*backslash twice"),
        ("p.jsonl", '{"q": 1, "q": 2}', 'line 1: the key "q" appears twice'),
        ("p.jsonl", '{"q": 1}\n"text"', "line 2: a row must be a JSON object"),
        ("p.json", '[{"q": 1},\n{"q": 2}', "line 2: not valid JSON"),
        ("p.json", '[{"q": 1},', "row 2: not valid JSON"),
        ("p.json", "[" * 100_000, "row 1: maximum recursion"),
        ("p.csv", CSV.encode("cp1252"), "line 2: the encoding is not UTF-8"),
        ("p.csv", "q,a\n".encode("utf-16-le"), "line 1: .*the encoding is not UTF-8"),
        ("p.csv", "q,a\nx,1\n\ny,1,000\n", "row 4: 3 cell"),
        ("p.csv", "q,a\nfirst half\nsecond half,4\n", "row 2: 1 cell"),
        ("p.tsv", 'q\ta\n"open\t1\nis 5"\t2\n', "row 2: a quote opens a cell"),
        ("p.csv", 'q,a\n"open,1\nnext,2\n', "row 2: a quote is not closed"),
        ("p.csv", "Homework\nq,a\nx,1\n", "row 2: .*no title"),
        ("p.csv", "Homework,\nq,a\nx,1\n", "row 2: column 2 has no name.*no title"),
        ("p.csv", "q,q\nx,1\n", 'row 1: two columns are named "q"'),
        ("p.csv.gz", gzip.compress(CSV.encode(), mtime=0)[:-9], "cannot be read"),
        ("p.parquet", "not Parquet", "cannot be read"),
        ("p.xlsx", "not a workbook", "cannot be read"),
        ("p.arrow", "not Arrow", "cannot be read"),
        ("p.xls", "", "unknown format"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_fault_names_file_place_and_cause(save, name, content, message):
    with pytest.raises(UsageError, match=f"{name}(, |: ){message}"):
        values(save(content, name))


@pytest.mark.parametrize("chunk", range(1, 40, 3))
def test_json_may_be_cut_anywhere_by_the_buffer(save, monkeypatch, chunk):
    monkeypatch.setattr(json_format, "_CHUNK", chunk)
    rows = [{"q": "😀\\" * n, "a": [-1.5e-7, None, False, float("-inf")]} for n in range(20)]
    assert values(save(json.dumps(rows, indent=1), "p.json")) == rows
    assert [row.where.split()[-1] for row in read_rows(save(rows))] == [*map(str, range(1, 21))]


def test_an_array_on_one_line_is_streamed(save):
    path = save(json.dumps([{"q": "x" * 10_000}] * 3000), "p.json")
    tracemalloc.start()
    count = sum(1 for _ in read_rows(path))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 3000
    assert peak < os.path.getsize(path) / 4


@pytest.mark.parametrize(("name", "start"), [("p.jsonl", '{"q": "'), ("p.csv", 'q\n"\n')])
def test_an_endless_row_is_refused_before_its_end(save, name, start):
    path = save(start.encode() + b"x" * 1_000_000 + b"\xff", name)
    with pytest.raises(UsageError, match="over the limit of 1,000 characters"):
        list(read_rows(path, max_characters=1000))


def test_a_folder_is_read_in_order_without_its_paperwork(save, tmp_path, caplog):
    for name in ("set/b.jsonl", "set/a/z.jsonl", "set/c[1].jsonl", "elsewhere/y.jsonl"):
        save([{"q": name}], name)
    for name in ("README.md", ".hidden.jsonl", ".git/x.json", "_SUCCESS", "dataset_infos.json"):
        save("not rows", f"set/{name}")
    (tmp_path / "set/linked").symlink_to(tmp_path / "elsewhere")
    names = ["set/a/z.jsonl", "set/b.jsonl", "set/c[1].jsonl", "elsewhere/y.jsonl"]
    assert [row["q"] for row in values(tmp_path / "set")] == names
    assert [row["q"] for row in values(tmp_path / "set/*.jsonl")] == names[1:3]
    assert not caplog.records
    save("", "set/more.xls")
    assert len(values(tmp_path / "set")) == 4
    assert "more.xls" in caplog.text


@pytest.mark.parametrize("pattern", ["{}.jsonl", "data/{}-00000-of-00001.jsonl", "{}/0.jsonl"])
@pytest.mark.parametrize("glob", ["", "**/*.jsonl", "*"])
def test_splits_are_never_merged(save, tmp_path, pattern, glob):
    for split in ("train", "test"):
        save([{"q": split}], pattern.format(split))
    with pytest.raises(UsageError, match="mixes splits") as refusal:
        values(tmp_path / glob)
    assert values(str(refusal.value).split('"')[1]) == [{"q": "test"}]


@pytest.mark.parametrize(
    ("name", "message"), [("no.csv", "no such file"), ("*.csv", "no file"), ("", "no file")]
)
def test_nothing_to_read(tmp_path, name, message):
    with pytest.raises(UsageError, match=message):
        values(tmp_path / name)


def test_s3(s3_url):
    with fsspec.open(f"{s3_url}/set/a.parquet", "wb") as file:
        pq.write_table(pa.Table.from_pylist(ROWS), file)
    with fsspec.open(f"{s3_url}/set/b.csv.gz", "wb") as file:
        file.write(gzip.compress(CSV.encode()))
    assert values(f"{s3_url}/set/a.parquet") == values(f"{s3_url}/set/*.gz") == ROWS
    assert values(f"{s3_url}/set/") == ROWS * 2
    with pytest.raises(UsageError, match="no such file"):
        values(f"{s3_url}/set/c.csv")
