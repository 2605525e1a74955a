import itertools
import os

import numpy as np
import pytest
import torch
import torchscript
from harness import ROOT

# On a CPU, MLX would run a C++ compiler for each fused kernel. test_mlx.py turns that on again where it matters.
os.environ["MLX_DISABLE_COMPILE"] = "1"

torchscript.restore_script_decorator()

QUICK_STRIDE = 12
# Even one test of these takes long.
SLOW_FILES = {"test_install.py", "test_mac_rules.py", "test_operator_samples.py"}


def pytest_addoption(parser):
    parser.addoption("--pretrained", action="store_true", help="also test models downloaded from Hugging Face")
    parser.addoption("--quick", action="store_true", help=f"only every {QUICK_STRIDE}th test of each file")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        by_file = itertools.groupby(items, key=lambda item: item.path)
        items[:] = [item for path, tests in by_file if path.name not in SLOW_FILES for item in [*tests][::QUICK_STRIDE]]


@pytest.fixture(scope="session")
def pretrained(request):
    if not request.config.getoption("--pretrained"):
        pytest.skip("needs --pretrained")


@pytest.fixture(scope="session")
def samples(pretrained):
    """Real photos and a real model, from packages."""
    if "MPSRUN_TEST_RANDOM_WEIGHTS" in os.environ:
        pytest.skip("needs the network")
    return ROOT / ".deps" / "samples"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def without_tf32(monkeypatch):
    """So that convolutions on CUDA can be held to float32's precision."""
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")


@pytest.fixture
def save(tmp_path):
    """Writes a model, a tensor, an array or bytes to a new file, and returns its name."""
    numbers = itertools.count()

    def write(content):
        is_data = isinstance(content, torch.Tensor | np.ndarray)
        is_exported = isinstance(content, torch.export.ExportedProgram)
        name = f"file{next(numbers)}.{'npy' if is_data else 'pt2' if is_exported else 'pt'}"
        if is_data:
            np.save(name, content)
        elif is_exported:
            torch.export.save(content, name)
        elif isinstance(content, bytes):
            (tmp_path / name).write_bytes(content)
        else:
            torchscript.save(content, name)
        return name

    return write
