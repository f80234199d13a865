import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings and Kaldi files. Once it is named, a missing file fails."""
    if not os.environ.get("TFSPK_TEST_DATA"):
        pytest.skip("set TFSPK_TEST_DATA to the folder of real test data")
    return Path(os.environ["TFSPK_TEST_DATA"]).resolve()
