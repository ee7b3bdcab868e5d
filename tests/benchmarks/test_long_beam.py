import argparse
import json

import pytest

from benchmarks import long_beam


@pytest.mark.parametrize("strategy", ["beam", "lookahead"])
def test_a_searchs_bytes_grow_with_its_tokens(strategy, capsys, monkeypatch):
    monkeypatch.setattr(long_beam.gc, "set_threshold", lambda *thresholds: None)
    monkeypatch.setitem(long_beam.STRATEGIES, strategy, {"n": 4, "depth": 1000})

    def per_token(tokens):
        long_beam.in_this_process(argparse.Namespace(strategy=strategy, one=tokens))
        counts = json.loads(capsys.readouterr().out)
        return [counts[name] / counts["tokens"] for name in counts if name.startswith("bytes")]

    short, long = per_token(1000), per_token(6000)
    assert len(short) == 2
    assert all(after < 1.2 * before for before, after in zip(short, long, strict=True))
