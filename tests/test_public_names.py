"""The package's own names, some of which are imported on first use."""

import subprocess
import sys

import pytest

import tidl


def test_each_name_is_what_it_says():
    for name in tidl.__all__:
        assert getattr(tidl, name).__name__.rpartition(".")[2] == name
    assert set(dir(tidl)) == {*tidl.__all__, "__version__"}


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="quantise"):
        _ = tidl.quantise


def test_the_quantizer_is_imported_when_it_is_first_used():
    check = "print('tidl.quantization' in sys.modules)"
    script = f"import sys, tidl; {check}; tidl.quantize; {check}"
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"False", b"True"]
