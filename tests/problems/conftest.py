import json

import pytest

from rollout.config.problems import ProblemsConfig
from rollout.problems import read_problems


@pytest.fixture
def save(tmp_path):
    """Write bytes, text or rows of JSONL to a file, and give its path."""

    def save(content, name="p.jsonl"):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return save


@pytest.fixture
def load(save):
    """The problems of a file with this content."""

    def load(content, name="p.jsonl", **settings):
        return list(read_problems(ProblemsConfig(path=save(content, name), **settings), seed=0))

    return load
