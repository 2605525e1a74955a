"""A slice of PyTorch's own operator samples, exported. scripts/check_operators.py runs them all."""

from collections import Counter
from pathlib import Path

import pytest
from check_operators import export_operator, operators, verdicts
from harness import MPSRUN


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    for index in range(0, len(operators()), 10):
        export_operator(index, folder, 1)
    return folder


def counts_on(folder, engine):
    results = verdicts(folder, "cpu", Path(MPSRUN), engine)
    assert {name: result for name, result in results.items() if result[0] in ("wrong", "failed")} == {}
    return Counter(verdict for verdict, _ in results.values())


def test_each_sample_gives_pythons_result_or_is_refused(folder):
    counts = counts_on(folder, "libtorch")
    assert counts["right"] >= 0.98 * max(counts.total(), 100)


def test_mlx_gets_none_wrong(folder):
    counts = counts_on(folder, "mlx")
    assert counts["right"] + counts["fallback"] >= 0.98 * max(counts.total(), 100)
    assert counts["right"] >= 0.5 * counts.total()
