"""keyrow::reg from an outside program, with keyrow.get_include() as its one include path."""

import ctypes
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import keyrow

HERE = Path(__file__).parent


def compile_cpp(*arguments):
    command = ["c++", "-std=c++20", "-march=native", "-I", keyrow.get_include(), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture(scope="module")
def codec(tmp_path_factory):
    library = tmp_path_factory.mktemp("codec") / "codec.so"
    built = compile_cpp("-O2", "-shared", "-fPIC", HERE / "float8_codec.cpp", "-o", library)
    assert built.returncode == 0, built.stderr
    functions = ctypes.CDLL(library)

    def convert(function, values, dtype):
        out = np.empty(len(values), dtype)
        functions[function](values.ctypes, out.ctypes, ctypes.c_size_t(len(values)))
        return out

    return convert


def assert_same_floats(actual, expected):
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "bfloat16"])
def test_each_code_and_rounding_boundary_matches_ml_dtypes(codec, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    codes = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    assert_same_floats(codec(f"decode_{name}", codes, np.float32), codes)

    # Each value and midpoint of these formats is a multiple of 2^15, read as float32 bits.
    bits = (np.arange(2**17, dtype=np.int64) << 15)[:, None] + [-1, 0, 1]
    floats = bits.astype(np.uint32).ravel().view(np.float32)
    assert_same_floats(codec(f"encode_{name}", floats, dtype), floats.astype(dtype))


def test_a_kernel_needs_no_library_even_under_sanitizers(tmp_path):
    source = HERE.parents[1] / "examples/registers/fused.cpp"
    sanitize = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    built = compile_cpp(*sanitize, source, "-o", tmp_path / "fused")
    assert built.returncode == 0, built.stderr
    assert subprocess.check_output(tmp_path / "fused", text=True) == "fused: correct\n"


@pytest.mark.parametrize(
    "statement",
    [
        "reg_tensor<double> a; auto pair = deinterleave(a, a); select(all_mask<double>(), a, a);",
        "auto a = ascend::fill(1.0);",
        "struct Rgb { char c[3]; }; reg_tensor<Rgb> a;",
        "auto a = cast<double>(fill(1));",
        "make_tensor((double*)nullptr, make_layout(make_shape(1))).load(make_coord(0));",
    ],
)
def test_an_unsupported_type_gives_one_readable_error(tmp_path, statement):
    source = tmp_path / "kernel.cpp"
    source.write_text(
        f"#include <keyrow/reg.h>\nusing namespace keyrow::reg;\nvoid f() {{ {statement} }}"
    )
    lines = compile_cpp("-fsyntax-only", source).stderr.splitlines()
    errors = [line for line in lines if " error: " in line]
    assert len(errors) == 1, errors
    assert "does not support this element type. It supports int8_t" in errors[0]
