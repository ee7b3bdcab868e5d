from types import SimpleNamespace

from rollout.store.tally import Tally
from rollout_actors.driver.driver import Progress
from rollout_actors.pool.stats import PoolStats
from rollout_jobs.progress import ProgressDisplay


def test_a_plain_line_counts_part_done_problems_towards_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr(
        "rollout_jobs.progress.time", SimpleNamespace(monotonic=iter([0.0, 20.0]).__next__)
    )
    tally = Tally(problems=1, solutions=4, cut_off=1, graded=1, selected=1, generated_tokens=100)
    with ProgressDisplay(simulated=True) as display:
        display.update(Progress(10, 0))
        pools = {"generator": PoolStats(ready=2, tokens=500)}
        display.update(Progress(10, 1, tally=tally, tokens=500, pools=pools))
    assert capsys.readouterr().err.splitlines()[-1] == (
        "1 of 10 problems, 0:00:20 left, simulated; generator 25 tokens/s (2 ready); "
        "accuracy 100.0%, cut off 25.0%"
    )
