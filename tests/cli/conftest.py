import itertools

import numpy as np
import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--pretrained", action="store_true", help="also test models downloaded from Hugging Face")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture
def save(tmp_path):
    """Writes a model, a tensor, an array or bytes to a new file, and returns its name."""
    numbers = itertools.count()

    def write(content):
        is_data = isinstance(content, torch.Tensor | np.ndarray)
        name = f"file{next(numbers)}.{'npy' if is_data else 'pt'}"
        if is_data:
            np.save(name, content)
        elif isinstance(content, bytes):
            (tmp_path / name).write_bytes(content)
        else:
            torch.jit.save(content, name)
        return name

    return write
