from types import SimpleNamespace

from rollout.store.tally import Tally
from rollout_actors.driver.driver import Progress
from rollout_actors.pool.stats import PoolStats
from rollout_jobs.progress import ProgressDisplay


def lines(capsys, monkeypatch, moments, samples=None):
    """What is printed of the progress at each of some seconds."""
    clock = SimpleNamespace(monotonic=iter([0.0, *moments]).__next__)
    monkeypatch.setattr("rollout_jobs.progress.time", clock)
    with ProgressDisplay(simulated=True, samples=samples) as display:
        for progress in moments.values():
            display.update(progress)
    return capsys.readouterr().err.splitlines()


def generating(samples):
    return {"generator": PoolStats(ready=2, tokens=25 * samples, served=[samples])}


def test_a_plain_line_counts_part_done_problems_towards_the_time_left(capsys, monkeypatch):
    tally = Tally(problems=1, solutions=4, cut_off=1, graded=1, selected=1, generated_tokens=100)
    later = Progress(10, 1, tally=tally, tokens=500, pools=generating(20))
    assert lines(capsys, monkeypatch, {0: Progress(10, 0), 20: later})[-1] == (
        "1 of 10 problems, 20 samples, 500 tokens, 0:00:20 spent, about 0:00:20 left, simulated; "
        "generator 25 tokens/s (2 ready); accuracy 100.0%, cut off 25.0%"
    )


def test_it_says_what_loads_and_then_counts_down_by_samples(capsys, monkeypatch):
    moments = {10: Progress(8, 0, pools={"generator": PoolStats(loading=True)})}
    for step in (1, 2, 3):
        moments[10 + 10 * step] = Progress(8, 0, tokens=400 * step, pools=generating(16 * step))
    first, *later = lines(capsys, monkeypatch, moments, samples=64)
    assert first == "0 of 8 problems, 0:00:10 spent, simulated; loading the generator"
    assert "16 of 64 samples, 400 tokens" in later[0]
    assert [line.split("about ")[1][:7] for line in later] == ["0:00:30", "0:00:20", "0:00:10"]


def test_the_tokens_of_part_done_samples_shorten_the_time_left(capsys, monkeypatch):
    pools = {"generator": PoolStats(ready=1, served=[8], request_tokens=30)}
    moments = {0: Progress(10, 0), 33: Progress(10, 0, tokens=2700, pools=pools)}
    assert "about 0:00:27 left" in lines(capsys, monkeypatch, moments, samples=80)[-1]


def test_a_first_line_claims_no_rate_and_a_last_one_no_time_left(capsys, monkeypatch):
    done = Progress(2, 2, tokens=100, pools=generating(4))
    assert lines(capsys, monkeypatch, {1: done}, samples=4) == [
        "2 of 2 problems, 4 of 4 samples, 100 tokens, 0:00:01 spent, simulated; generator (2 ready)"
    ]


def test_a_narrow_terminal_still_shows_the_time_left(capsys, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    later = Progress(100_000, 50_000, tokens=10**9, pools=generating(400_000))
    shown = lines(capsys, monkeypatch, {0: Progress(100_000, 0), 3600: later}, samples=800_000)
    assert any("━" in line for line in shown)
    assert "about 1:00:00 left, simulated" in " ".join(" ".join(shown).split())
