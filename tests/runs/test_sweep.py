"""`rollout sweep` and `rollout fit`."""

import json
import re
from dataclasses import replace

import pytest

from rollout.analysis.policy_outcomes import read_outcomes
from rollout.config.settings import read_settings
from rollout.engines.simulated import SimulatedGenerator
from rollout.errors import RequestError, RunStopped, UsageError
from rollout.loading.load import load
from rollout.problems import arithmetic
from rollout.runs.sweep import checked_runs, plan_sweep, sweep
from rollout.store.run import Run
from rollout.strategies.policy import choice_of, describe, read_policy
from rollout_jobs.cli import main
from rollout_jobs.commands.fit import print_fit
from rollout_jobs.submit.bundle import bundle
from tests.support.cluster import ROOT, head, rollout  # noqa: F401
from tests.support.local import execute, run_locally, simulate
from tests.support.watched import served, watched

RECIPE = str(ROOT / "configs" / "compute_optimal.yaml")
PROBLEMS = ("problems.limit=20", "problems.min_operations=1", "problems.max_operations=6")
SMALL = (
    *PROBLEMS,
    "strategy.sweep=[{name: revision, chains: [1, 3], length: 2}, {name: beam, n: 4}, {n: 8}]",
)
NAMES = [
    "beam-n_4",
    "best_of_n-n_8",
    "revision-n_2-chains_1-length_2",
    "revision-n_6-chains_3-length_2",
]


class CannotRevise(SimulatedGenerator):
    """It fails to revise the first problem."""

    async def run(self, request):
        first = next(arithmetic.generate(0, 1, 6)).text
        if len(request.messages) > 1 and first in request.messages[0].content:
            raise RequestError("refused")
        return await super().run(request)


def run_sweep(output, *settings, executor=execute):
    config = load(read_settings([RECIPE, *SMALL, f"output={output}", *settings]))
    list(checked_runs(config))
    result = sweep(config, executor)
    print_fit(result.fit, result.policy_file, as_json=True)
    return result.failed


def runs(output):
    return [Run(output / "runs" / name) for name in NAMES]


def never(prepared):
    raise AssertionError("a run was started")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    output = tmp_path_factory.mktemp("sweep")
    assert run_sweep(output) == 0
    return output


def test_a_sweep_is_ordinary_runs_that_share_samples(swept):
    statuses = [run.status() for run in runs(swept)]
    assert [status.problems_done for status in statuses] == [20] * 4
    assert 2 * statuses[3].reused_tokens == statuses[3].generated_tokens


def test_status_problems_and_report_take_a_sweeps_folder(swept, capsys):
    assert main(["status", str(swept), "--json"]) == 0
    assert [s["run"] for s in json.loads(capsys.readouterr().out)] == [r.path for r in runs(swept)]
    assert main(["status", str(swept)]) == 0
    assert capsys.readouterr().out.count("20 of 20") == 4
    for folder in (swept, runs(swept)[0].path):
        assert main(["problems", str(folder)]) == 0
        listed = {json.loads(line)["id"] for line in capsys.readouterr().out.splitlines()}
        assert listed == {f"arithmetic-0-{index}" for index in range(20)}
    assert main(["report", str(swept)]) == 0
    printed = capsys.readouterr().out
    assert all(name in printed for name in NAMES) and len(printed.splitlines()) < 12
    assert (swept / "report.html").exists()


def test_sampling_may_vary_and_the_policy_is_fitted_for_the_recipes_own(tmp_path):
    varied = "{n: [2, 4], generator.temperature: [0.7, 1]}"
    config = load(read_settings([RECIPE, *PROBLEMS, f"strategy.sweep=[{varied}]"]))
    result = sweep(replace(config, output=str(tmp_path)), execute)
    found = {run.path.rpartition("/")[2]: run for run in result.runs}
    temperatures = {name: run.config["generator"]["temperature"] for name, run in found.items()}
    assert temperatures == {
        **{f"best_of_n-n_{n}": 0.7 for n in (2, 4)},
        **{f"best_of_n-n_{n}-temperature_1.0": 1 for n in (2, 4)},
    }
    smaller = found["best_of_n-n_2-temperature_1.0"].status()
    assert smaller.reused_tokens == smaller.generated_tokens
    assert read_policy(result.policy_file).fitted_for["generator.temperature"] == 0.7


def test_show_names_a_sweeps_runs_and_submit_ships_none_of_them(swept, capsys):
    assert main(["show", str(swept)]) == 2
    assert capsys.readouterr().err.split()[-4:] == [run.path for run in runs(swept)]
    for command in ("status", "problems"):
        packed = bundle([command, str(swept)])
        assert (packed.command, packed.archive) == ([command, str(swept)], None)


def test_an_earlier_run_is_reused_under_the_recipes_own_sampling(tmp_path):
    first = simulate(tmp_path / "first", *PROBLEMS, "problems.limit=2", "strategy.n=2")
    entries = "strategy.sweep=[{n: 4, generator.top_p: 0.5}, {name: revision, chains: 2, n: 4}]"
    settings = [RECIPE, *PROBLEMS, "problems.limit=2", entries, f"reuse={first.path}"]
    config = load(read_settings([*settings, f"output={tmp_path / 'sweep'}"]))
    assert plan_sweep(config).reused == 4
    reused = [run.status().reused_tokens for run in sweep(config, execute).runs]
    assert reused == [0, first.status().generated_tokens]


def test_a_sweeps_plan_is_only_as_sure_as_that_of_each_run():
    assert plan_sweep(load(read_settings([RECIPE, *SMALL]))).approximate
    entries = "strategy.sweep=[{n: 8, generator.max_tokens: 100}, {n: 2}]"
    endpoint = ("generator.engine=openai", "generator.base_url=http://127.0.0.1:9/v1")
    settings = [RECIPE, *PROBLEMS, entries, *endpoint, "generator.model=any"]
    assert plan_sweep(load(read_settings(settings))).max_generated_tokens is None


def test_a_sweep_of_other_sampling_alone_fits_no_policy(tmp_path):
    entries = "strategy.sweep=[{n: 2, generator: {top_p: [0.5, 0.9]}}]"
    settings = [RECIPE, "problems.limit=2", entries, f"output={tmp_path}"]
    result = sweep(load(read_settings(settings)), execute)
    assert (len(result.runs), result.fit) == (2, None)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("generator.model: other", "generator.model cannot vary"),
        ("temperature: 1", "write generator.temperature"),
        ("generator.temperature: hot", "generator.temperature: expected a number"),
    ],
)
def test_what_cannot_vary_is_refused(tmp_path, entry, message):
    with pytest.raises(UsageError, match=message):
        run_sweep(tmp_path, f"strategy.sweep=[{{n: 2, {entry}}}]", executor=never)


def test_a_finished_sweep_starts_nothing_and_fit_gives_the_same(swept, tmp_path, capsys):
    assert run_sweep(swept, executor=never) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["problems"], printed["simulated"]) == (20, True)
    paths = [run.path for run in runs(swept)]
    (tmp_path / "recipe.yaml").write_text("seed: 1\n")
    for precious in (f"{paths[0]}/run.json", tmp_path / "recipe.yaml"):
        assert main(["fit", *paths, "--to", str(precious)]) == 2
    assert main(["fit", *paths, "--to", str(tmp_path / "mine.yaml")]) == 0
    assert read_policy(str(tmp_path / "mine.yaml")) == read_policy(str(swept))
    assert "(simulated), 5-fold cross-validated" in capsys.readouterr().out


def test_the_fit_replays_exactly_what_a_run_does_after_a_probe(swept, tmp_path):
    outcomes = read_outcomes(runs(swept))
    alone, probed = outcomes.results[0], outcomes.results[2]
    for index, strategy in enumerate(outcomes.strategies):
        if strategy.name == "beam":
            extra = probed[:, index, 1] - alone[:, index, 1]
            assert list(extra) == list(alone[:, outcomes.budgets.index(2), 1])
        elif strategy.n in (2, 6):
            chosen = f"strategy.choices={json.dumps([choice_of(strategy)])}"
            run = apply_recipe(tmp_path / str(index), chosen, "strategy.probe=2")
            real = {
                problem.id: [
                    any(s.selected and s.correct for s in samples),
                    sum(s.generated_tokens for s in samples),
                ]
                for problem, samples in run.records()
            }
            assert [real[key] for key in outcomes.ids] == probed[:, index, :2].tolist()


def apply_recipe(output, *settings):
    return run_locally(output, RECIPE, *PROBLEMS, *settings)


def test_the_oracle_is_not_measured_on_the_samples_that_made_its_bins(swept):
    outcomes = read_outcomes(runs(swept))
    excluded = set(range(len(outcomes.strategies))) - set(outcomes.unseen_by_oracle)
    assert [choice_of(outcomes.strategies[index]) for index in sorted(excluded)] == [
        {"name": "best_of_n", "n": n} for n in (6, 8)
    ]


def test_the_same_recipe_applies_the_policy_to_new_problems(swept, tmp_path):
    run = apply_recipe(tmp_path, f"strategy.policy={swept}", "seed=1")
    assert run.status().problems_done == 20
    choices = read_policy(str(swept)).budgets[8].choices
    expected = {(f"bin={i}", f"choice={describe(choice)}") for i, choice in enumerate(choices, 1)}
    assert {tuple(notes[:2]) for notes in run.table(["notes"])["notes"].to_pylist()} <= expected


def test_the_budget_covers_the_whole_sweep_which_then_resumes(swept, tmp_path):
    first = Run(swept / "runs" / NAMES[1]).status().generated_tokens
    with pytest.raises(RunStopped, match="budget"):
        run_sweep(tmp_path, f"budget.tokens={first + 10}")
    assert not (tmp_path / "runs" / NAMES[0]).exists()
    assert run_sweep(tmp_path) == 0
    assert read_policy(str(tmp_path)) == read_policy(str(swept))


def test_a_problem_that_fails_in_one_run_is_left_out_of_all(tmp_path, capsys):
    engine = "generator.engine=tests.runs.test_sweep:CannotRevise"
    assert run_sweep(tmp_path, engine, "strategy.sweep=[{n: 4}, {name: revision, n: 2}]") == 1
    printed = json.loads(capsys.readouterr().out)
    assert (printed["problems"], printed["left_out"]) == (19, 1)


def test_with_no_verifier_the_default_sweep_has_no_search(tmp_path, capsys):
    settings = ("verifier=null", "strategy.sweep=[]")
    assert main(["plan", RECIPE, *settings, "problems.limit=10", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["max_requests"] == 10 * (32 + 2 + 4 + 8 + 16)
    assert run_sweep(tmp_path, *settings, "strategy.sweep=[{n: 8}]") == 0
    outcomes = read_outcomes([Run(tmp_path / "runs" / NAMES[1])])
    assert list(outcomes.results) == [0, 2, 3, 4]
    assert set(outcomes.predicted_pass_rate[4]) == {0.25, 0.5, 0.75, 1}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("strategy.sweep=[{n: 8}, {name: beam, n: [4, 6]}]", "beam: n: must be a multiple"),
        ("strategy.sweep=[{n: 8}, {name: beam, widht: 2}]", "did you mean"),
        ("strategy.sweep=[{name: beam}]", "needs a best_of_n run with n of at least 2"),
        (f"strategy.sweep=[{{n: {list(range(1, 300))}}}]", "at most 200 runs"),
        ("verifier=null", "strategy beam needs a verifier"),
        ("problems.limit=5", "at least 10 problems with gold answers"),
        ("strategy.policy=policy.yaml", "`rollout run` applies one"),
    ],
    ids=lambda value: value[:40],
)
def test_every_run_is_checked_before_the_first_starts(tmp_path, setting, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        run_sweep(tmp_path, setting, executor=never)
    assert list(tmp_path.iterdir()) == []


def test_runs_that_differ_in_more_than_strategy_are_not_fitted(swept, tmp_path):
    other = simulate(tmp_path, *PROBLEMS, "strategy.name=revision", "strategy.n=2")
    with pytest.raises(UsageError, match=r"verifier\.engine: was"):
        read_outcomes([*runs(swept), other])


@pytest.mark.slow
def test_on_ray_a_sweep_loads_its_model_once(head, tmp_path):  # noqa: F811
    engine = watched(tmp_path / "replicas")
    done = rollout("run", RECIPE, *SMALL, *engine, f"output={tmp_path / 'out'}", env=head.env)
    assert done.returncode == 0, done.stderr
    assert [run.status().problems_done for run in runs(tmp_path / "out")] == [20] * 4
    assert len(list((tmp_path / "replicas").glob("*.log"))) == 1
    assert len(served(tmp_path / "replicas")) == 1
    assert list(read_policy(str(tmp_path / "out")).budgets) == [1, 2, 3, 4, 6, 8]
