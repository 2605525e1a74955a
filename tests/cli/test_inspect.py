"""inspect describes a file, and runs nothing unless asked."""

import torch
import torchscript
from awkward_models import Chatty, RunningSum, linear
from building import as_if_saved_on, scripted, traced
from harness import invoke, mpsrun
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.Linear(4, 2))
        self.register_buffer("order", torch.arange(3))

    def forward(self, x):
        return self.body(x).mode(1)[0]

    @torch.jit.export
    def version(self, detailed: bool = False) -> str:
        return "1.0.3" if detailed else "1"


def test_describes_the_file():
    torchscript.script(Net()).save("net.pt", _extra_files={"labels.txt": "a\nb\n"})
    result = mpsrun("inspect", "net.pt", "--code")
    found = result.report["inspection"]
    assert {method["signature"]: method["returns"] for method in found["methods"]} == {
        "forward(x: Tensor)": "Tensor",
        "version(detailed: bool = False)": "str",
    }
    assert (found["parameters"], found["saved_on"], found["saved_in_training_mode"]) == (38, "cpu", True)
    assert found["weights"] == [
        {"dtype": "float32", "tensors": 4, "elements": 38, "bytes": 152},
        {"dtype": "int64", "tensors": 1, "elements": 3, "bytes": 24},
    ]
    assert found["operators"][:2] == [
        {"op": "aten::linear", "count": 2, "on_mps": True},
        {"op": "aten::mode", "count": 1, "on_mps": False},
    ]
    assert found["extra_files"] == [{"name": "labels.txt", "bytes": 4}]
    assert found["modules"][2] == {"path": "body.0", "type": "Linear", "parameters": 28}
    assert "torch.mode(" in found["code"]
    assert result.inputs["x"]["shape"] == [1, 6]
    assert "no MPS kernel: aten::mode" in invoke("inspect", "net.pt").stdout


def test_state_device_and_training_mode(save):
    assert mpsrun("inspect", save(scripted(RunningSum()))).report["inspection"]["state"] == [
        "calls",
        "first_row",
        "history",
        "total",
    ]
    assert mpsrun("inspect", save(as_if_saved_on("cuda:1", linear()))).report["inspection"]["saved_on"] == "cuda:1"
    assert (
        "training_mode" in mpsrun("inspect", save(traced(lambda x: torch.dropout(x, 0.5, True), torch.ones(2)))).kinds
    )


def test_runs_only_when_asked(save):
    model = save(scripted(Chatty()))
    quiet = mpsrun("inspect", model, "-i", "2x3")
    assert (quiet.stderr, "outputs" in quiet.report) == ("", False)
    asked = mpsrun("inspect", model, "-i", "2x3", "--run")
    assert (asked.stderr, asked.outputs["output"]["shape"]) == ("said by the model\n", [2, 3])
    assert "-i x=SHAPE" in mpsrun("inspect", model).findings("inputs_unknown")[0]["hint"]


def test_a_model_without_forward(save):
    assert mpsrun("inspect", save(scripted(nn.GRU(2, 2)))).report["inspection"]["parameters"] == 36
    assert mpsrun("inspect", save(scripted(nn.Module()))).report["inspection"]["methods"] == []
