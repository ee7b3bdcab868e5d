from functools import cache

import pytest

from rollout.config.verifier import VerifierConfig
from rollout.verifiers import build_verifier, resolve_verifier


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """The folder of a format's tiny model, made once."""
    from tests.support.verifiers import tiny_verifier

    return cache(lambda format: tiny_verifier(tmp_path_factory.mktemp("model"), format))


@pytest.fixture(scope="session")
def verifier_of(folder_of):
    """A format's verifier on transformers, in float32, with an empty cache."""

    @cache
    def built(format, **keys):
        model = keys.pop("model", None) or folder_of(format)
        config = VerifierConfig(model, engine="transformers", dtype="float32", **keys)
        return build_verifier(resolve_verifier(config))

    def fresh(format, cache_bytes=1 << 30, **keys):
        verifier = built(format, **keys)
        forward = verifier.reader.forward
        forward.cache.clear()
        forward.cache.max_bytes = cache_bytes
        forward.computed_tokens = verifier.question_tokens = 0
        return verifier

    return fresh
