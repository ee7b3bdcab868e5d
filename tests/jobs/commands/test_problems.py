import json
import subprocess
import sys

from rollout_jobs.cli import main

PROGRAM = """
import sys
from rollout_jobs.cli import main
status = main(["problems", sys.argv[1]])
sys.exit(status or " ".join({"ray", "torch", "sympy", "pyarrow"} & set(sys.modules)) or 0)
"""


def test_prints_id_problem_and_gold(tmp_path, capsys):
    path = tmp_path / "p.csv"
    path.write_text('id,question,answer\na,"Zoë\nasks","1,000"\nb,Why?,\n', encoding="utf-8")
    assert main(["problems", str(path)]) == 0
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == [
        {"id": "a", "problem": "Zoë\nasks", "gold": "1000"},
        {"id": "b", "problem": "Why?", "gold": None},
    ]


def test_loads_nothing_heavy_and_ends_quietly_in_a_closed_pipe(tmp_path):
    path = tmp_path / "p.csv"
    path.write_text("question,answer\n" + "".join(f"Q{n},{n}\n" for n in range(20_000)))
    command = [sys.executable, "-c", PROGRAM, str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["problem"] == "Q0"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
