import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The peers read these when they are imported, and then send no telemetry.
os.environ["CI"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    """TIDL_TEST_SETS names the best instruction sets that this CPU must have. No others run."""
    if wanted := os.environ.get("TIDL_TEST_SETS", "").split():
        from tidl._core.kernels.isa import DESCRIPTORS

        found = list(DESCRIPTORS)
        if found[: len(wanted)] != wanted:
            raise pytest.UsageError(f"this CPU has {found}, not {wanted}")
        for name in found[len(wanted) :]:
            del DESCRIPTORS[name]


@pytest.fixture(scope="session")
def data():
    """The folder of third-party models and frames."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("TIDL_TEST_DATA", default)).resolve()
    if not (folder / "ti").is_dir():
        reason = f"no test data in {folder}; set TIDL_TEST_DATA"
        if os.environ.get("TIDL_REQUIRE_TEST_DATA") == "1":
            pytest.fail(reason)
        pytest.skip(reason)
    return folder
