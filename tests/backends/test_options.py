import pickle
from dataclasses import replace

import numpy as np
import pytest

import tidl
from tests.runtime.rigs import thread_ids
from tests.ti_networks import classifier
from tests.user_layers import executor_of, finish, run, start
from tidl import BackendId, BackendOption, BackendOptions
from tidl.backends.options import options_from_text, resolve_settings
from tidl.graph import ops
from tidl.graph.fixed_point import Requantization, Rounding
from tidl.graph.network import Layer, Network
from tidl.graph.tensor import Tensor

BOTH = ("CpuAcc", "CpuRef")


def group(backend="CpuAcc", **values):
    options = BackendOptions(backend)
    for name, value in values.items():
        options.AddOption(BackendOption(name, value))
    return options


def test_an_id_is_any_string_and_a_value():
    assert (BackendId("Mine").Get(), str(BackendId("Mine"))) == ("Mine", "Mine")
    assert [BackendId(name).IsCpuRef() for name in BOTH] == [False, True]
    assert len({BackendId("CpuAcc"), BackendId("CpuAcc"), "CpuAcc", BackendId("CpuRef")}) == 2
    with pytest.raises(TypeError):
        BackendId(3)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (True, True),
        (np.bool_(False), False),
        (2**32 - 1, 2**32 - 1),
        (np.int64(4), 4),
        (-(2**31), -(2**31)),
        (2**32 + 1, 2.0**32),
        (-(2**31) - 1, -(2.0**31)),
        (0.1, 0.10000000149011612),
        ("é", "é"),
    ],
)
def test_values_are_kept_as_arm_nn_keeps_them(given, kept):
    option = BackendOption("Name", given)
    assert (option.GetName(), option.GetValue(), type(option.GetValue())) == (
        "Name",
        kept,
        type(kept),
    )


@pytest.mark.parametrize("arguments", [("A", None), ("A", [1]), ("A", b"x"), ("A", 1j), (1, 1)])
def test_other_values_are_type_errors(arguments):
    with pytest.raises(TypeError):
        BackendOption(*arguments)


def test_a_group_is_an_ordered_sequence_and_copies_are_independent():
    first = group(BackendId("CpuAcc"), A=1, B=True)
    copy = BackendOptions(first)
    assert copy == first == pickle.loads(pickle.dumps(first))
    first.AddOption(BackendOption("A", 2))
    assert (len(first), first.GetOptionCount(), len(copy)) == (3, 3, 2)
    assert [option.GetName() for option in first] == ["A", "B", "A"]
    assert first[2] == first.GetOption(2) == BackendOption("A", 2)
    assert first.GetBackendId() == BackendId("CpuAcc")
    assert copy not in (first, group(A=1, B=1), group("EVE", A=1, B=True))
    for index, error in ((-1, OverflowError), (3, IndexError), (slice(1), TypeError)):
        with pytest.raises(error):
            first[index]
    for call in (BackendOptions, lambda: first.AddOption(("A", 1))):
        with pytest.raises(TypeError):
            call()


@pytest.mark.parametrize(("device_type", "threads"), [("EVE", 5), ("DSP", 3)])
def test_the_last_value_wins_and_a_device_types_group_overrides(device_type, threads):
    options = [group("EVE", NumberOfThreads=5), group(NumberOfThreads=2, FastMathEnabled=True)]
    settings = resolve_settings([*options, group(NumberOfThreads=3)], BOTH, device_type=device_type)
    assert (settings.threads, settings.fast_math) == (threads, True)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return classifier(tmp_path_factory.mktemp("pair"), size=64)


@pytest.mark.parametrize("build", [tidl.Session, executor_of])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (group(Threads=2), r"no option 'Threads'; it accepts NumberOfThreads \(int\), FastMath"),
        (group(NumberOfThreads=65), "is 65, but must be an int from 0 to 64"),
        (group(NumberOfThreads=-1), "from 0 to 64"),
        (group(NumberOfThreads=True), "from 0 to 64"),
        (group(NumberOfThreads=2.0), "from 0 to 64"),
        (group("DSP", NumberOfThreads="2"), "DSP's option NumberOfThreads is '2'"),
        (group(FastMathEnabled=1), "must be a bool"),
        (group(SveEnabled="false"), "must be a bool"),
        (group(InstructionSet="mmx"), "this CPU runs: .*portable"),
        (group("CpuRef", FastMathEnabled=True), "CpuRef has no option.*accepts none"),
    ],
)
def test_a_bad_option_is_answered_with_what_is_accepted(pair, build, options, message):
    plain = {options.GetBackendId().Get(): {x.GetName(): x.GetValue() for x in options}}
    for form in ([options], plain):
        with pytest.raises(tidl.TidlError, match=message):
            build(pair.load(), options=form)


@pytest.mark.parametrize("backend", ["GpuAcc", "cpuacc", "EVE"])
def test_a_group_that_nothing_reads_warns(pair, backend):
    with pytest.warns(tidl.TidlWarning, match=f"options for '{backend}' are ignored"):
        tidl.Session(pair.load(), options=[group(backend, NumberOfThreads=2)]).close()
    with pytest.warns(tidl.TidlWarning, match=f"options for '{backend}' are ignored") as caught:
        tidl.Session(pair.load(), options={backend: {"NumberOfThreads": 2}}).close()
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"NumberOfThreads": 2}, "a dict such as {'CpuAcc': .*maps 'NumberOfThreads' to 2"),
        (["CpuAcc"], "sequence of BackendOptions.*holds 'CpuAcc'"),
        ({"CpuAcc": {"NumberOfThreads": None}}, "bool, int, float or str, not NoneType"),
        ({"CpuAcc": {1: 2}}, "name is a string"),
    ],
)
def test_options_must_be_groups_or_a_dict_of_dicts(pair, options, message):
    with pytest.raises(TypeError, match=message):
        tidl.Session(pair.load(), options=options)


def test_every_tool_takes_a_dict(pair):
    network, options = pair.load(), {"CpuAcc": {"InstructionSet": "portable"}}
    assert tidl.inspect(network, options=options).instruction_set == "portable"
    assert tidl.benchmark(network, seconds=0.01, options=options).instruction_set == "portable"
    wrong = {"CpuAcc": {"InstructionSet": "mmx"}}
    with pytest.raises(tidl.TidlError, match="'mmx'"):
        tidl.record_timeline(network, options=wrong)
    with pytest.raises(tidl.TidlError, match="'mmx'"):
        tidl.evaluate(network, (pair.frame[None], [0]), options=wrong)


def test_command_line_options_are_read_as_people_type_them():
    typed = [
        "numberofthreads = 2",
        "FastMathEnabled=TRUE",
        "SveEnabled=0",
        "InstructionSet=Portable",
    ]
    assert options_from_text(typed) == [
        group(NumberOfThreads=2, FastMathEnabled=True, SveEnabled=False, InstructionSet="portable")
    ]
    assert options_from_text([]) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("NumberOfThreads", "not NAME=VALUE"),
        ("NumberOfThreads=two", "'two', but must be an int"),
        ("NumberOfThreads=" + "9" * 5000, "must be an int"),
        ("FastMathEnabled=", "true or false"),
        ("Fast=1", "accepts NumberOfThreads"),
    ],
)
def test_bad_command_line_options(text, message):
    with pytest.raises(tidl.TidlError, match=message):
        options_from_text([text])


def through_executor(network, frame, *arguments, **options):
    with executor_of(network, *arguments, **options) as executor:
        tidl.allocate_memory([executor.at(0)])
        start(executor.at(0), frame)
        return finish(executor.at(0))


@pytest.mark.parametrize(
    ("device_type", "options", "threads"),
    [
        ("EVE", [], 1),
        ("EVE", [group(NumberOfThreads=0)], 1),
        ("EVE", [group(NumberOfThreads=5)], 5),
        ("EVE", [group("DSP", NumberOfThreads=3), group(NumberOfThreads=2)], 2),
        ("DSP", [group("DSP", NumberOfThreads=3), group(NumberOfThreads=2)], 3),
        ("DSP", {"DSP": {"NumberOfThreads": 3}, "CpuAcc": {"NumberOfThreads": 2}}, 3),
        (None, {BackendId("CpuAcc"): {"NumberOfThreads": np.int64(2)}}, 2),
        (None, [group(NumberOfThreads=0)], 3),
        (None, [group(NumberOfThreads=5)], 5),
    ],
)
def test_number_of_threads_is_how_many_run_a_frame(pair, device_type, options, threads):
    network = pair.load()
    before = thread_ids()
    if device_type is None:
        with tidl.Session(network, devices=1, threads=3, options=options) as session:
            session.run(pair.frame)
            assert len(thread_ids() - before) == threads - 1  # The caller is the first.
        return
    with executor_of(network, device_type, options=options) as executor:
        tidl.allocate_memory([executor.at(0)])
        start(executor.at(0), pair.frame)
        finish(executor.at(0))
        assert len(thread_ids() - before) == threads


@pytest.mark.parametrize("instruction_set", tidl.instruction_sets())
def test_threads_dumps_and_instruction_sets_keep_the_bytes(pair, instruction_set):
    network = pair.load()
    expected = run(network, pair.frame, backends=["CpuRef"]).ravel()
    for threads in (1, 2, 5):
        options = [group(NumberOfThreads=threads, InstructionSet=instruction_set)]
        assert np.array_equal(run(network, pair.frame, options=options).ravel(), expected)
        for dumps in (False, True):
            attributes = {"enable_layer_dump": dumps}
            result = through_executor(network, pair.frame, options=options, attributes=attributes)
            assert np.array_equal(result, expected)


@pytest.mark.parametrize("build", [tidl.Session, executor_of])
@pytest.mark.parametrize("instruction_set", tidl.instruction_sets())
def test_instruction_set_picks_the_kernels_over_the_environment(
    pair, build, instruction_set, monkeypatch
):
    def kernels(**options):
        with build(pair.load(), **options) as runner:
            return " ".join(place.kernel for place in runner.placement)

    monkeypatch.setenv("TIDL_INSTRUCTION_SET", instruction_set)
    by_default = kernels()
    assert instruction_set in by_default
    monkeypatch.setenv("TIDL_INSTRUCTION_SET", "mmx")
    assert kernels(options=[group(InstructionSet=instruction_set)]) == by_default


def quartering():
    """A convolution with TFLite's double rounding and a gain of 0.25."""
    requantization = Requantization(Rounding.TWICE, np.int32([1 << 30]), np.int32([32]))
    op = ops.Convolution(
        weights=np.ones((1, 1, 1, 1), np.int8),
        bias=np.int32([0]),
        requantization=requantization,
        window=ops.Window((1, 1)),
        channels_last=True,
    )
    tensors = {name: Tensor(name, (1, 1, 4, 1), np.int8, 1) for name in "xy"}
    return Network(tensors, (Layer("quarter", op, ("x",), ("y",)),), ("x",), ("y",))


@pytest.mark.parametrize("instruction_set", tidl.instruction_sets())
@pytest.mark.parametrize("runner", [run, through_executor])
@pytest.mark.parametrize(("fast", "expected"), [(False, [1, 2, 2, 3]), (True, [0, 1, 2, 2])])
def test_fast_math_rounds_once(runner, instruction_set, fast, expected):
    options = [group(FastMathEnabled=fast, InstructionSet=instruction_set)]
    frame = np.int8([1, 5, 7, 9]).reshape(1, 1, 4, 1)
    assert runner(quartering(), frame, options=options).ravel().tolist() == expected


@pytest.mark.parametrize(("fast", "expected"), [(False, [1, 2, 2, 3]), (True, [0, 1, 2, 2])])
def test_fast_math_rounds_a_product_of_tensors_once(fast, expected):
    convolved = quartering()
    op = ops.MatrixProduct(convolved.layers[0].op.requantization)
    tensors = {**convolved.tensors, "one": Tensor("one", (1, 1), np.int8, 1)}
    layers, constants = (Layer("quarter", op, ("x", "one"), ("y",)),), {"one": np.int8([[1]])}
    network = Network(tensors, layers, ("x",), ("y",), constants)
    frame = np.int8([1, 5, 7, 9]).reshape(1, 1, 4, 1)
    assert run(network, frame, options=[group(FastMathEnabled=fast)]).ravel().tolist() == expected


@pytest.mark.filterwarnings("error")
def test_arm_nns_switches_change_nothing(pair):
    options = [group(SveEnabled=False, SmeEnabled=False)]
    assert resolve_settings(options, BOTH) == resolve_settings([], BOTH)
    assert np.array_equal(
        run(pair.load(), pair.frame, options=options), run(pair.load(), pair.frame)
    )


def with_integer_pools(network):
    """No kernel pools int32."""
    shape, pool = network.outputs[0].shape, ops.MaxPool(ops.Window((1, 1)))
    tensors = [Tensor(name, shape, np.int32) for name in ("wide", "first", "second")]
    tail = [
        Layer("wide", ops.Cast(), network.output_names, ("wide",)),
        Layer("first", pool, ("wide",), ("first",)),
        Layer("second", pool, ("first",), ("second",)),
    ]
    bare = replace(network, board=None)
    return bare.rebuilt([*network.layers, *tail], tensors, output_names=["second"])


@pytest.mark.parametrize("build", [tidl.Session, executor_of])
def test_each_layer_goes_to_the_first_backend_that_takes_it(pair, build):
    network = with_integer_pools(pair.load())
    with build(network, backends=["GpuAcc", BackendId("CpuAcc"), "CpuRef"]) as runner:
        first, *_, last = runner.placement
        assert (first.backend, first.reason) == ("CpuAcc", "")
        assert (last.layer, last.backend) == ("second", "CpuRef")
        assert last.reason
    for backends in (["CpuRef", "CpuAcc"], "CpuRef"):
        with build(network, backends=backends) as runner:
            assert {place.backend for place in runner.placement} == {"CpuRef"}
    with pytest.raises(tidl.TidlError, match=r"(?s)'first'.*'second'"):
        build(network, backends=["CpuAcc"])
    with pytest.raises(tidl.TidlError, match=r"\['GpuAcc', 'EthosNAcc'\].*CpuAcc, CpuRef"):
        build(network, backends=["GpuAcc", "EthosNAcc"])
