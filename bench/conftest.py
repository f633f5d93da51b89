"""Options and fixtures of the benchmark, and its report at the end."""

import os
from functools import cache

import pytest

from bench import machine, report
from bench.case import FOLDER, Case
from bench.models import DATA, MODELS, ROOT
from bench.results import Results

RESULTS = pytest.StashKey[Results]()


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="time each row for a second, with the peers' settings from the last run",
    )


def pytest_sessionstart(session):
    if not (DATA / "ti").is_dir():
        pytest.exit(f"no models in {DATA}; set TIDL_TEST_DATA (see docs/building.md)")
    if len(os.sched_getaffinity(0)) < 2:
        pytest.exit("the benchmark needs two cores")
    session.config.stash[RESULTS] = Results(machine.describe())


@pytest.fixture
def results(pytestconfig):
    return pytestconfig.stash[RESULTS]


@pytest.fixture(scope="session")
def seconds(pytestconfig):
    """How long one row is timed."""
    return 1.0 if pytestconfig.getoption("quick") else 2.5


@pytest.fixture(scope="session")
def case_of(pytestconfig):
    cases = []

    @cache
    def case_of(key):
        cases.append(Case(MODELS[key], reuse=pytestconfig.getoption("quick")))
        return cases[-1]

    yield case_of
    for case in cases:
        case.save()


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, exitstatus, config):
    results = config.stash[RESULTS]
    if not (results.races or results.figures):
        return
    terminalreporter.section("tidl against its targets")
    terminalreporter.write_line(report.markdown(results))
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "results.json").write_text(report.as_json(results))
    is_whole = not (config.option.keyword or config.option.quick or exitstatus)
    if is_whole and all((config.invocation_params.dir / path).is_dir() for path in config.args):
        page = report.update_docs(results, ROOT / "docs")
        terminalreporter.write_line(f"\nRewrote {page.relative_to(ROOT)}.")
