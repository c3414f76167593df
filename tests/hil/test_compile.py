"""P9: the cache follows the code that is really called, and nothing compiles later."""

import subprocess
import sys

import pytest

from hil.compile import compile_for

PROGRAM = (
    "from hil.compile import compile_for; from outer import outer; print(compile_for(outer, (1.0,), {})(1.0))"
)


def test_p9_an_edit_in_another_file_reaches_the_cached_code(tmp_path):
    (tmp_path / "outer.py").write_text("from inner import inner\ndef outer(x):\n    return inner(x)\n")
    results = []
    for gain in (2, 30):
        (tmp_path / "inner.py").write_text(f"GAIN = {gain}\ndef inner(x):\n    return GAIN * x\n")
        results.append(float(subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path)))
    assert results == [2, 30]
    assert len(list(tmp_path.glob("__pycache__/*.nbc"))) == 2


def test_p9_no_other_signature_is_ever_compiled():
    double = compile_for(lambda x: 2 * x, (1.0,), {})
    with pytest.raises(TypeError):
        double(1j)
