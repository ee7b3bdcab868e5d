import asyncio

import pytest

from rollout.config.grader import GraderConfig
from rollout.grading.grader import GraderEngine


@pytest.fixture(scope="session")
def math():
    grader = GraderEngine(GraderConfig())
    yield grader
    asyncio.run(grader.close())


@pytest.fixture
def make_grader():
    made = []

    def make(name="math", **settings):
        made.append(GraderEngine(GraderConfig(name, **settings)))
        return made[-1]

    yield make
    for grader in made:
        asyncio.run(grader.close())
