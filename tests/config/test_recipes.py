import pytest

from rollout.config.build import build
from rollout.config.self_training import METHODS
from rollout.config.settings import read_settings
from rollout.config.training import TrainConfig
from rollout.loading.load import load, load_self_training
from rollout.strategies import STRATEGIES
from tests.support.cluster import ROOT
from tests.support.local import run_locally

RECIPES = sorted(path for path in ROOT.glob("configs/*.yaml") if not path.name.startswith("sweep"))


def test_every_strategy_has_a_recipe_and_a_section_in_the_docs():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    for name in STRATEGIES:
        assert load(read_settings([str(ROOT / f"configs/{name}.yaml")])).strategy.name == name
        assert f"\n## {name}\n" in pages.replace("`", "")


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.name)
def test_a_recipe_is_commented_and_runs_on_the_simulated_engines(recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert recipe.read_text().startswith("# ")
    config = load(read_settings([str(recipe)]))
    if config.strategy.name == "compute_optimal":
        return  # It needs a sweep first; tests/runs/test_sweep.py runs it.
    settings = [
        f"{role}.engine=simulated" for role in ("generator", "verifier") if getattr(config, role)
    ]
    if config.problems.path is None:
        settings.append("problems.path=builtin:arithmetic")
    run = run_locally(tmp_path, str(recipe), *settings, "problems.limit=2")
    assert (run.status().problems_done, run.failures()) == (2, [])


def test_each_training_recipe_is_commented_and_loads():
    def settings(path):
        assert path.read_text().startswith("# ")
        return read_settings([str(path)])

    loops = {
        p.stem: load_self_training(settings(p)).method for p in ROOT.glob("configs/self_train/*")
    }
    assert loops == {method: method for method in METHODS}
    for path in (*ROOT.glob("configs/train/*"), ROOT / "configs/loop/train.yaml"):
        assert build(TrainConfig, settings(path)).model
    assert load(settings(ROOT / "configs/loop/sample.yaml")).prompts["solve"].endswith("solve.txt")
