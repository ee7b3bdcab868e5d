"""A later release adds keys and changes defaults, and a stored run is as it was."""

from dataclasses import dataclass, fields

import pytest

import rollout
from rollout.config.fields import added
from rollout.config.fingerprint import identity
from rollout.config.generator import GeneratorConfig
from rollout.config.strategy import StrategyConfig
from rollout.errors import UsageError
from rollout.grading.tasks.math import Math
from rollout.strategies import beam
from rollout.strategies.beam import BeamConfig
from tests.support.local import SIMULATED, execute, prepared, rows, simulate

BEAM = ("strategy.name=beam", "verifier.engine=simulated")


@pytest.fixture
def upgrade(monkeypatch):
    """Calling it changes the default temperature and the packaged prompt."""

    def change():
        names = [key.name for key in fields(GeneratorConfig)]
        defaults = list(GeneratorConfig.__init__.__defaults__)
        defaults[names.index("temperature")] = 0.6
        monkeypatch.setattr(GeneratorConfig.__init__, "__defaults__", tuple(defaults))
        monkeypatch.setattr(GeneratorConfig.__dataclass_fields__["temperature"], "default", 0.6)
        monkeypatch.setattr(Math, "prompt", "A better prompt. {{ problem }}")

    return change


def test_a_changed_default_neither_refuses_nor_alters_a_run(tmp_path, upgrade):
    whole = simulate(tmp_path / "whole", "problems.limit=4")
    simulate(tmp_path / "run", "problems.limit=2")
    upgrade()
    assert rows(simulate(tmp_path / "run", "problems.limit=4")) == rows(whole)
    new = simulate(tmp_path / "new", "problems.limit=1").config
    assert new["generator"]["temperature"] == 0.6
    assert new["prompts"]["solve"].startswith("A better prompt.")
    with pytest.raises(UsageError, match=r"generator\.temperature: was 0\.7, now 0\.6"):
        simulate(tmp_path / "run", "generator.temperature=0.6")


def test_a_run_serves_reuse_after_defaults_have_changed(tmp_path, upgrade):
    old = simulate(tmp_path / "old", "problems.limit=3", "strategy.n=2")
    upgrade()
    for limit in (2, 3):
        new = simulate(tmp_path / "new", f"problems.limit={limit}", f"reuse={old.path}")
    assert new.status().reused_tokens == old.status().generated_tokens
    with pytest.raises(UsageError, match=r"generator\.temperature: was 0\.7, now 0\.6"):
        simulate(tmp_path / "other", "generator.temperature=0.6", f"reuse={old.path}")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("generator.temperature=0.9", r"generator\.temperature: was 0\.9, now 0\.7"),
        ("generator.template_options.thinking=true", "thinking: was true, now unset"),
        ("verifier.engine=simulated", r"verifier\.engine: was"),
        ("prompts.system={}/system.txt", r"prompts\.system: was"),
    ],
)
def test_dropping_a_setting_is_a_change(tmp_path, setting, message):
    (tmp_path / "system.txt").write_text("Be brief.")
    simulate(tmp_path / "run", "problems.limit=1", setting.format(tmp_path))
    with pytest.raises(UsageError, match=message):
        simulate(tmp_path / "run", "problems.limit=2")


@dataclass(frozen=True)
class LaterBeamConfig(BeamConfig):
    diverse: bool | None = added(True, before=False)
    avoid: list[str] = added(["so"], before=[])  # noqa: RUF009


def test_an_added_key_is_in_the_fingerprint_only_away_from_its_earlier_value():
    assert identity(LaterBeamConfig(diverse=False, avoid=[])) == identity(BeamConfig())
    others = [LaterBeamConfig(diverse=value, avoid=[]) for value in (False, True, None)]
    assert len({identity(config) for config in (*others, LaterBeamConfig())}) == 4


def test_an_older_run_has_an_added_key_at_its_earlier_value(tmp_path, monkeypatch):
    simulate(tmp_path / "old", *BEAM, "problems.limit=1")
    monkeypatch.setitem(beam.beam.__annotations__, "cfg", LaterBeamConfig)
    job = prepared(tmp_path / "old", *SIMULATED, *BEAM, "problems.limit=2")
    assert (job.config.strategy.diverse, job.config.strategy.avoid) == (False, [])
    assert execute(job) is None
    assert rollout.open(tmp_path / "old").config["strategy"]["diverse"] is False
    assert simulate(tmp_path / "new", *BEAM, "problems.limit=1").config["strategy"]["diverse"]
    with pytest.raises(UsageError, match=r"strategy\.diverse: was false, now true"):
        simulate(tmp_path / "old", *BEAM, "strategy.diverse=true")


@dataclass(frozen=True)
class OwnConfig(StrategyConfig):
    tries: int = 1


@dataclass(frozen=True)
class EditedConfig(StrategyConfig):
    tries: int = 2


async def own(ctx, cfg: OwnConfig):
    return await ctx.sample(cfg.tries)


def test_editing_a_default_of_ones_own_strategy_is_a_change(tmp_path, monkeypatch):
    simulate(tmp_path, f"strategy.name={__name__}:own", "problems.limit=1")
    monkeypatch.setitem(own.__annotations__, "cfg", EditedConfig)
    with pytest.raises(UsageError, match=r"strategy\.tries: was 1, now 2"):
        simulate(tmp_path, f"strategy.name={__name__}:own", "problems.limit=2")
