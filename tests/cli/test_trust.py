"""A model may touch files only with --allow-file-access."""

from pathlib import Path

import pytest
import torch
from building import scripted
from harness import line_of, mpsrun, run
from torch import Tensor, nn


def saves(x):
    torch.save(x, "written")
    return x


def maps(x):
    return x + torch.from_file("written", shared=True, size=2)


class WritesOnRequest(nn.Module):
    @torch.jit.export
    def prepare(self):
        torch.save(torch.ones(1), "written")

    def forward(self, x):
        return x


class SavesOnLoad(nn.Module):
    @torch.jit.export
    def __getstate__(self) -> bool:
        return self.training

    @torch.jit.export
    def __setstate__(self, state: bool):
        self.training = state
        torch.save(torch.ones(1), "written")

    def forward(self, x: Tensor):
        return x


class MapsOnLoad(SavesOnLoad):
    @torch.jit.export
    def __setstate__(self, state: bool):
        self.training = bool(torch.from_file("written", shared=True, size=2).sum())


@pytest.mark.parametrize(("function", "op"), [(saves, "aten::save"), (maps, "aten::from_file")])
def test_it_is_flagged_and_refused(save, function, op):
    model = save(scripted(function))
    (finding,) = mpsrun("inspect", model).findings("file_access")
    assert (finding["op"], finding["where"]) == (op, line_of(function, "written"))
    (item,) = mpsrun("check", model, "-i", "2", code=2).report["items"]
    assert "file_access" in {finding["kind"] for finding in item["findings"]}
    for command in [["run"], ["inspect", "--run"], ["diff"], ["bench"], ["fix", "-o", "fixed.pt"]]:
        assert "--allow-file-access" in mpsrun(*command, model, "-i", "2", code=2).complaint
    assert not Path("written").exists()
    run(model, "-i", "2", "--allow-file-access", device="cpu")
    assert Path("written").exists()


def test_another_method_is_stopped_when_it_tries(save):
    model = save(scripted(WritesOnRequest()))
    assert "file_access" in run(model, "-i", "2").kinds
    assert "--allow-file-access" in run(model, "-i", "2", "--call", "prepare", code=6).complaint
    assert not Path("written").exists()


@pytest.mark.parametrize("kind", [SavesOnLoad, MapsOnLoad])
def test_code_that_runs_while_loading_is_stopped_too(save, kind):
    model = save(scripted(kind()))
    Path("written").unlink(missing_ok=True)
    assert "touches files while it loads" in mpsrun("inspect", model, code=3).complaint
    assert not Path("written").exists()
    mpsrun("inspect", model, "--allow-file-access")
    assert Path("written").exists()
