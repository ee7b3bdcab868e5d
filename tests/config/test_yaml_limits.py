import pytest

from rollout.config.settings import read_settings
from rollout.errors import UsageError
from rollout.strategies.policy import read_policy


def nested(shape):
    """Each anchor names the one before it nine times."""
    entries = ["a0: &a0 {x: y}"]
    for level in range(1, 30):
        names = [f"*a{level - 1}"] * 9
        entries.append(f"a{level}: &a{level} {shape(names)}")
    return "{" + ", ".join(entries) + "}"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (nested(lambda names: f"[{', '.join(names)}]"), "aliases"),
        (nested(lambda names: f"{{<<: [{', '.join(names)}]}}"), "aliases"),
        (nested(lambda names: str(dict(enumerate(names))).replace("'", "")), "aliases"),
        ("{a: &a [*a]}", "refers to itself"),
        ("{a: &a {b: *a}}", "refers to itself"),
        ("{a: " + "[" * 600 + "]" * 600 + "}", "nested too deeply"),
    ],
    ids=["lists", "merges", "mappings", "own list", "own mapping", "deep"],
)
def test_yaml_that_would_fill_the_memory_is_refused_wherever_it_is_read(text, cause, tmp_path):
    (file := tmp_path / "recipe.yaml").write_text(text)
    for arguments in ([str(file)], [f"generator.engine_args={text}"]):
        with pytest.raises(UsageError, match=cause):
            read_settings(arguments)
    with pytest.raises(UsageError, match=cause):
        read_policy(str(file))


def test_an_alias_still_shares_a_section(tmp_path):
    (file := tmp_path / "recipe.yaml").write_text("generator: &g {model: m}\nteacher: {<<: *g}")
    assert read_settings([str(file)])["teacher"] == {"model": "m"}
