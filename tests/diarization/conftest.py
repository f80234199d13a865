import pytest

from tests.spectral import spectral_model, spoken


@pytest.fixture(scope="package")
def model(tmp_path_factory):
    return spectral_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="package")
def people():
    return spoken(3, 3, 7)


@pytest.fixture(autouse=True)
def state(tmp_path_factory, monkeypatch):
    """No test sees the results that another one was shown."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    return folder
