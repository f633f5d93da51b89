"""Options and fixtures of the benchmark, and its report at the end."""

import os
from functools import cache
from pathlib import Path

import pytest

import tidl
from bench import machine, report
from bench.baseline import built_tree
from bench.case import FOLDER, Case
from bench.models import DATA, MODELS, ROOT
from bench.results import Results

RESULTS = pytest.StashKey[Results]()
BASELINE = pytest.StashKey[Path]()


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="time each row for a second, with the peers' settings from the last run",
    )
    parser.addoption(
        "--baseline",
        metavar="COMMIT",
        help="also race this commit, or the built copy of tidl in this folder",
    )


def pytest_sessionstart(session):
    if not (DATA / "ti").is_dir():
        pytest.exit(f"no models in {DATA}; set TIDL_TEST_DATA (see docs/building.md)")
    if len(os.sched_getaffinity(0)) < 2:
        pytest.exit("the benchmark needs two cores")
    config = session.config
    config.stash[RESULTS] = Results(machine.describe(), baseline=config.option.baseline)
    if config.option.baseline:
        config.stash[BASELINE] = built_tree(config.option.baseline)


def pytest_collection_modifyitems(config, items):
    if not config.option.baseline:
        items[:] = [item for item in items if "baseline" not in item.fixturenames]


@pytest.fixture
def baseline(pytestconfig):
    return pytestconfig.stash[BASELINE]


@pytest.fixture
def results(pytestconfig):
    return pytestconfig.stash[RESULTS]


@pytest.fixture(scope="session")
def seconds(pytestconfig):
    """How long one row is timed."""
    return 1.0 if pytestconfig.getoption("quick") else 2.5


@pytest.fixture(scope="session")
def starts(pytestconfig):
    """How many new processes a start-up time is the median of."""
    return 2 if pytestconfig.getoption("quick") else 5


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
    if not (results.races or results.figures or results.changes):
        return
    terminalreporter.section("results")
    terminalreporter.write_line(report.markdown(results))
    if results.changes:
        terminalreporter.section(f"against {results.baseline}")
        terminalreporter.write_line(report.against_baseline(results))
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / "results.json").write_text(report.as_json(results))
    if objection := objection_to_publishing(config, exitstatus):
        terminalreporter.write_line(f"\ndocs/performance.md is unchanged: {objection}.")
    else:
        report.update_docs(results, ROOT / "docs")
        terminalreporter.write_line("\nRewrote docs/performance.md and its chart.")


def objection_to_publishing(config, exitstatus):
    measured, option = config.stash[RESULTS].machine, config.option
    chose_files = not all((config.invocation_params.dir / path).is_dir() for path in config.args)
    if option.keyword or option.deselect or option.quick or chose_files or exitstatus:
        return "this was not a whole run that passed"
    if measured["Commit"] != machine.clean_commit():
        return "tidl/, bench/ and setup.py must be as committed, throughout the run"
    if measured["Instruction set"] != tidl.instruction_sets()[0]:
        return "TIDL_INSTRUCTION_SET held tidl back, but not the peers"
    return None
