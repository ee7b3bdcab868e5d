import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.text import Text

from rollout.base.printable import inert
from rollout.store.run import Run
from rollout_actors.driver.driver import Progress
from rollout_jobs.cli import main
from rollout_jobs.commands import status
from rollout_jobs.console import Console
from rollout_jobs.progress import ProgressDisplay
from rollout_jobs.streams import guarded_streams
from tests.support.cluster import BIN, kill_tree, user_environment, wait_until
from tests.support.local import SIMULATED, simulate

CODES = "\x1b]0;title\x07\x1b[2J\x9b2J\x1b[8m\u202e"
STEERING = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@given(st.text(st.characters(max_codepoint=0x2100)))
def test_json_keeps_its_meaning(text):
    shown = inert(json.dumps(text, ensure_ascii=False))
    assert json.loads(shown) == text and not STEERING.search(shown)


def test_no_command_passes_on_the_codes_in_an_id_a_path_or_a_text(tmp_path, capsys):
    row = {"id": CODES, "question": f"1 + 1? {CODES}", "answer": "2"}
    (plain := tmp_path / "problems.jsonl").write_text(json.dumps(row))
    (twice := tmp_path / "twice.jsonl").write_text(f"{json.dumps(row)}\n" * 2)
    (outputs := tmp_path / "outputs.jsonl").write_text(
        json.dumps(row | {"gold": "2", "output": CODES})
    )
    simulate(tmp_path / "run", f"problems.path={plain}")
    run = (tmp_path / "run").rename(tmp_path / CODES)
    for command in (
        ["status", run],
        ["status", run / "absent"],
        ["report", run],
        ["export", run, "--format", "unpaired", "--to", run / "set.jsonl"],
        ["problems", plain],
        ["grade", outputs],
        ["plan", *SIMULATED, f"problems.path={twice}"],
        ["plan", *SIMULATED, f"problems.path={plain}"],
        ["run", f"{CODES}=1"],
    ):
        main(list(map(str, command)))
        said = "".join(capsys.readouterr())
        assert "1b" in said and not STEERING.search(said), command
    with pytest.raises(SystemExit):
        main(["status", "run", CODES])
    assert not STEERING.search(capsys.readouterr().err)


def test_a_traceback_is_inert_too(monkeypatch, capsys):
    monkeypatch.setattr(status, "main", lambda options: getattr(options, CODES))
    assert main(["status", "run"]) == 1
    said = capsys.readouterr().err
    assert "Traceback" in said and "title" in said and not STEERING.search(said)


def test_a_terminal_gets_our_styles_and_no_one_elses(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with guarded_streams():
        Console(stderr=True).print(Text(CODES, "bold"))
        with ProgressDisplay(simulated=True) as display:
            display.update(Progress(10, 1))
            print(f"\x1b]8;;http://host\x1b\\{CODES}", file=sys.stderr)
    said = capsys.readouterr().err
    assert said.count("title") == 2 and "\x1b[1m" in said and "\\u001b[?25" not in said
    assert not any(code in said for code in ("\x1b]", "\x1b[2J", "\x9b", "\x1b[8m"))


@pytest.mark.parametrize("under_nohup", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_closed_terminal_stops_a_run_as_sigterm_does(under_nohup, tmp_path):
    slowly = ["generator.simulation.token_seconds=0.002", "generator.max_requests=8"]
    command = [BIN / "rollout", "run", *SIMULATED, *slowly, "problems.limit=100", "output=run"]
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    driver = subprocess.Popen(
        ["nohup", *command] if under_nohup else command,
        env=user_environment(TERM="xterm"),
        cwd=tmp_path,
        start_new_session=True,
        **streams,
    )
    os.close(theirs)
    os.set_blocking(ours, False)

    def has_rows():
        try:
            os.read(ours, 1 << 20)
        except OSError:
            assert driver.poll() is None
        return any(tmp_path.glob("run/samples/*.parquet"))

    try:
        wait_until(has_rows)
        os.close(ours)
        os.killpg(driver.pid, signal.SIGHUP)  # As a shell does, so Ray's daemons get it too.
        ended = driver.wait(60)
    finally:
        if driver.poll() is None:
            kill_tree(driver.pid)
    done = Run(tmp_path / "run").status()
    assert (ended, done.stopped) == ((0, None) if under_nohup else (1, "interrupted"))
    assert (done.problems_done == 100) == under_nohup
