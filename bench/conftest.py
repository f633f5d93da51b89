"""Options and fixtures of the benchmark, and its report at the end."""

import os
from functools import cache
from pathlib import Path

import pytest

import tidl
from bench import machine, report
from bench.baseline import built_tree
from bench.case import FOLDER, Case, QuantizedCase, ZooCase
from bench.models import DATA, MODELS, QUANTIZED_MODELS, ROOT, ZOO_MODELS
from bench.results import Results
from bench.zoo import ZOO

RESULTS = pytest.StashKey[dict[str, Results]]()
BASELINE = pytest.StashKey[Path]()
PARTS = {
    "classic": (Case, MODELS),
    "zoo": (ZooCase, ZOO_MODELS),
    "quantized": (QuantizedCase, QUANTIZED_MODELS),
}


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="time each row for a second, with the peers' settings from the last run",
    )
    parser.addoption(
        "--part",
        choices=report.MARKS,
        help="measure and publish only these rows; by default classic, and zoo after `make zoo`",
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
    models = (ZOO_MODELS | QUANTIZED_MODELS).values()
    has_zoo = all(model.path.exists() for model in models if model.path.parent == ZOO)
    if config.option.part in ("zoo", "quantized") and not has_zoo:
        pytest.exit(f"{ZOO} lacks some models; run `make zoo`, or set TIDL_ZOO")
    parts = [config.option.part] if config.option.part else ["classic", *["zoo"] * has_zoo]
    measured, baseline = machine.describe(), config.option.baseline
    config.stash[RESULTS] = {part: Results(measured, baseline=baseline) for part in parts}
    if config.option.baseline:
        config.stash[BASELINE] = built_tree(config.option.baseline)


def part_with(key):
    return next((part for part, (_, models) in PARTS.items() if key in models), "classic")


def part_of(item):
    return part_with(item.callspec.params.get("key") if hasattr(item, "callspec") else None)


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if part_of(item) in config.stash[RESULTS]]
    if not config.option.baseline:
        items[:] = [item for item in items if "baseline" not in item.fixturenames]


@pytest.fixture
def baseline(pytestconfig):
    return pytestconfig.stash[BASELINE]


@pytest.fixture
def results(request):
    return request.config.stash[RESULTS][part_of(request.node)]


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
        kind, models = PARTS[part_with(key)]
        cases.append(kind(models[key], reuse=pytestconfig.getoption("quick")))
        return cases[-1]

    yield case_of
    for case in cases:
        case.save()


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, exitstatus, config):
    for part, results in config.stash[RESULTS].items():
        if results.races or results.figures or results.starts or results.changes:
            summarize(terminalreporter, part, results, exitstatus)


def summarize(terminal, part, results, exitstatus):
    terminal.section(f"{part} results")
    terminal.write_line(report.markdown(results))
    if results.changes:
        terminal.section(f"against {results.baseline}")
        terminal.write_line(report.against_baseline(results))
    FOLDER.mkdir(parents=True, exist_ok=True)
    name = "results" if part == "classic" else part
    (FOLDER / f"{name}.json").write_text(report.as_json(results))
    if objection := objection_to_publishing(terminal.config, results.machine, exitstatus):
        terminal.write_line(f"\ndocs/performance.md is unchanged: {objection}.")
    else:
        report.update_docs(part, results, ROOT / "docs")
        terminal.write_line(f"\nRewrote the {part} rows of docs/performance.md.")


def objection_to_publishing(config, measured, exitstatus):
    option = config.option
    chose_files = not all((config.invocation_params.dir / path).is_dir() for path in config.args)
    if option.keyword or option.deselect or option.quick or chose_files or exitstatus:
        return "this was not a whole run that passed"
    if measured["Commit"] != machine.clean_commit():
        return "tidl/, bench/ and setup.py must be as committed, throughout the run"
    if measured["Instruction set"] != tidl.instruction_sets()[0]:
        return "TIDL_INSTRUCTION_SET held tidl back, but not the peers"
    return None
