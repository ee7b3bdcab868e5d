import pytest
import yaml

from tests.support.cluster import ROOT


@pytest.fixture(scope="session")
def infra():
    """Reads a YAML or JSON file of infra/. A file of several documents gives a list."""

    def read(name):
        documents = list(yaml.safe_load_all((ROOT / "infra" / name).read_text()))
        return documents[0] if len(documents) == 1 else documents

    return read
