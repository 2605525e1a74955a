"""One small model for each kind of trouble that a plain .to("mps") meets, and what mpsrun must do about it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torchscript
from building import as_if_saved_on, scripted, traced
from torch import Tensor, nn
from torch.nn import functional


@dataclass
class Case:
    build: Callable
    example: Callable = lambda: torch.randn(3, 6)
    flags: tuple = ()
    plain_works: bool = False  # Under MPS's rules.
    findings: set = field(default_factory=set)  # On every GPU.
    mps_findings: set = field(default_factory=set)
    tolerance: float = 1e-5

    @property
    def original(self):
        """What makes the Python model, where the trouble is not of TorchScript's own making."""
        return getattr(self.build, "original", None)


class LooseTensors(nn.Module):
    def __init__(self):
        super().__init__()
        self.basis = torch.randn(6, 6)
        self.shifts = [torch.randn(6) for _ in range(3)]
        self.gains = {"low": torch.rand(6), "high": torch.rand(6)}
        self.pair = (torch.randn(6), 2)

    def forward(self, x):
        y = x @ self.basis + self.pair[0]
        for i in range(x.size(0)):
            y = y + self.shifts[i]
        return y * self.gains["high" if x.size(0) > 1 else "low"]


class Factories(nn.Module):
    def forward(self, x):
        grid = torch.zeros(x.shape)
        for row in range(x.size(0)):
            if row % 2 == 0:
                grid[row] = torch.linspace(0, 1, x.size(1)) + torch.tensor(row)
        return torch.cat([x * grid, torch.ones(1, x.size(1))])


class Detour(nn.Module):
    def forward(self, x):
        precise = x.exp().cpu().double().cumprod(1)
        return x - precise.float().to(x.device)


class PackedLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 5, batch_first=True)

    def forward(self, x):
        lengths = torch.tensor([x.size(1), 2])
        states, _ = self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))
        return nn.utils.rnn.pad_packed_sequence(states, batch_first=True)


class FixedLengths(PackedLstm):
    def forward(self, x):
        return self.lstm(nn.utils.rnn.pack_padded_sequence(x, torch.tensor([4, 1]), batch_first=True))[1]


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 3, 2)

    def forward(self, x):
        return self.gru(x)


class Splits(nn.Module):
    def forward(self, x):
        return torch.tensor_split(x, torch.tensor([1, x.size(1) - 2]), dim=1), x.tensor_split((x[0] > 9).sum() + 2)


class Timesteps(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(6, 2)

    def forward(self, x):
        return self.project(x + torch.arange(6, device=x.device) / 1000.0)


class FixedRows(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4100, 6)
        # float16 cannot tell these from their neighbours.
        self.register_buffer("picked", torch.tensor([2051, 4097, 4099]))

    def forward(self, x):
        return self.table(self.picked + (x[:, 0] > 99).long()) + x


class Float8(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("stored", torch.randn(6, 2).to(torch.float8_e4m3fn))

    def forward(self, x):
        return x.mm(self.stored.to(torch.float32))


class RunningSum(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3, 6))
        self.first_row = self.total[0]
        self.history = [torch.ones(3, 6)]
        self.calls = 0

    def forward(self, x):
        self.total += x
        self.history.append(x * 2)
        self.calls += 1
        return self.total, self.first_row * self.calls, torch.stack(self.history)


class SumsInList(nn.Module):
    def __init__(self):
        super().__init__()
        self.totals = [torch.ones(3, 6), torch.zeros(3, 6)]

    def forward(self, x):
        for total in self.totals:
            total.add_(x)
        return self.totals[0] * self.totals[1]


class Chatty(nn.Module):
    def forward(self, x):
        print("said by the model")
        return x.add_(10)


class Structured(nn.Module):
    def forward(self, x, power: int = 2, bias: Tensor | None = None):
        return [x.pow(power), x[:, :0]], {"top": x.argmax(0), "sum": x.sum()}, "text", 3


class Gradient(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(6, 4), nn.Tanh())

    def forward(self, x):
        positions = x.detach().requires_grad_(True)
        force = torch.autograd.grad([self.energy(positions).sum()], [positions])[0]
        assert force is not None
        return force


def branch(x):
    return x * torch.arange(x.size(1))


class Forks(nn.Module):
    def forward(self, x):
        futures = [torchscript.fork(branch, x + i) for i in range(3)]
        return torch.stack([torchscript.wait(future) for future in futures]) + torchscript.wait(
            torchscript.fork(branch, x)
        )


@torchscript.interface
class Expert(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        pass


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList([Factories(), LooseTensors()])

    def forward(self, x):
        results = []
        for i in range(x.size(0) - 1):
            expert: Expert = self.experts[i]
            results.append(expert.forward(x))
        return results


@torchscript.script
class Normalizer:
    def __init__(self, mean: Tensor):
        self.mean = mean


class HoldsObject(nn.Module):
    def __init__(self):
        super().__init__()
        self.normalizer = Normalizer(torch.randn(6))

    def forward(self, x):
        return x - self.normalizer.mean


class ChecksDevice(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(6))

    def forward(self, x):
        assert x.device == self.weight.device
        return x * self.weight


def shift_output(module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    return output - 50


def negate_input(module, inputs: tuple[Tensor]) -> Tensor:
    return -inputs[0]


def hooked(_):
    layer = nn.Linear(6, 2)
    layer.register_forward_pre_hook(negate_input)
    layer.register_forward_hook(shift_output)
    return scripted(layer)


def quantized(x):
    if torch.backends.quantized.engine == "none":
        torch.backends.quantized.engine = "qnnpack"
    return traced(torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(6, 8), nn.Sigmoid())), x)


def writes_to_constant(x):
    total = torch.tensor([1.0] * 6)
    total += x[0]
    return total


@dataclass
class Conversion:
    original: Callable
    is_traced: bool

    def __call__(self, x):
        return traced(self.original(), x) if self.is_traced else scripted(self.original())


def script_of(module_class):
    return Conversion(module_class, is_traced=False)


def trace_of(function):
    return Conversion(lambda: function, is_traced=True)


def linear(_=None):
    return scripted(nn.Linear(6, 2))


def wide_linear(_):
    return scripted(nn.Linear(6, 2).double())


def wide_rows():
    return torch.randn(3, 6, dtype=torch.float64)


def sequences():
    return torch.randn(2, 4, 4)


def images():
    return torch.randn(1, 2, 7, 7)


def widens(x):
    return x.sigmoid().double().cumprod(1)


def adds_ones(x):
    return x + torch.ones(3, 6, device=x.device)


FALLBACK = {"cpu_fallback"}

CASES = {
    "plain": Case(linear, plain_works=True),
    "saved_on_mps": Case(lambda _: as_if_saved_on("mps", linear()), plain_works=True, findings={"saved_on_gpu"}),
    "saved_on_cuda": Case(lambda _: as_if_saved_on("cuda:0", linear()), plain_works=True, findings={"saved_on_gpu"}),
    "traced_scalar": Case(trace_of(lambda x: x / 1.5), plain_works=True),
    "traced_int_scalar": Case(trace_of(lambda x: x * 0.5), lambda: torch.arange(6), plain_works=True),
    "traced_sizes": Case(trace_of(lambda x: x.view(x.size(0) * 2, -1) / x.size(1) ** 0.5), plain_works=True),
    "float64_scalar": Case(
        trace_of(lambda x: torch.where(x > 0, x, torch.tensor(0.1, dtype=torch.float64))), plain_works=True
    ),
    "traced_positions": Case(Conversion(Timesteps, True), findings={"baked_device"}),
    "baked_device": Case(trace_of(adds_ones), findings={"baked_device"}),
    "lstm_without_state": Case(
        Conversion(lambda: nn.LSTM(4, 3), True), sequences, findings={"baked_device"}, tolerance=2e-3
    ),
    "scripted_gru": Case(script_of(Gated), sequences, plain_works=True, tolerance=2e-3),
    "frozen": Case(lambda _: torchscript.freeze(linear()), findings={"moved_constant"}),
    "plain_attributes": Case(script_of(LooseTensors), findings={"moved_attribute"}),
    "object_attribute": Case(script_of(HoldsObject), findings={"moved_attribute"}),
    "makes_tensors": Case(script_of(Factories), findings={"default_device"}),
    "written_constant": Case(trace_of(writes_to_constant), findings={"moved_constant", "baked_device"}),
    "packed_sequence": Case(script_of(PackedLstm), sequences, plain_works=True, tolerance=2e-3),
    "packed_fixed_lengths": Case(script_of(FixedLengths), sequences, plain_works=True, tolerance=2e-3),
    "split_indices": Case(script_of(Splits)),
    "forward_hook": Case(hooked, plain_works=True),
    "forks": Case(script_of(Forks), findings={"default_device"}),
    "interface_calls": Case(script_of(Mixture), findings={"default_device", "moved_attribute"}),
    "compares_devices": Case(script_of(ChecksDevice), plain_works=True),
    "float64_weights_cast": Case(wide_linear, wide_rows, ("--float64", "cast"), mps_findings={"float64_narrowed"}),
    "float64_weights_cpu": Case(wide_linear, wide_rows, ("--float64", "cpu"), mps_findings=FALLBACK),
    "float64_in_graph_cast": Case(trace_of(widens), flags=("--float64", "cast"), mps_findings={"float64_narrowed"}),
    "float64_in_graph_cpu": Case(trace_of(widens), flags=("--float64", "cpu"), mps_findings=FALLBACK),
    "own_cpu_detour": Case(script_of(Detour), plain_works=True),
    "traced_cpu_detour": Case(
        trace_of(lambda x: widens(x.neg().cpu())), plain_works=True, mps_findings={"own_cpu_work"}
    ),
    "integer_buffer_half": Case(script_of(FixedRows), flags=("--dtype", "float16"), plain_works=True, tolerance=4e-3),
    "float8_weights": Case(script_of(Float8), mps_findings={"weight_widened"}),
    "quantized": Case(quantized, findings=FALLBACK),
    "missing_operator": Case(trace_of(lambda x: x.round().mode(0).values * 3), mps_findings=FALLBACK),
    "hidden_operator": Case(trace_of(lambda x: functional.pdist(x + 1) * 2), mps_findings=FALLBACK),
    "transformer_fast_path": Case(
        Conversion(lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), True),
        sequences,
        mps_findings={"equivalent"},
        tolerance=2e-3,
    ),
    "volume_pool": Case(trace_of(lambda x: functional.adaptive_max_pool3d(x, 2)), images, mps_findings=FALLBACK),
    "uneven_max_pool": Case(trace_of(lambda x: functional.adaptive_max_pool2d(x, 2)), images, mps_findings=FALLBACK),
    "stateful": Case(script_of(RunningSum), findings={"moved_attribute"}),
    "state_in_list": Case(script_of(SumsInList), findings={"moved_attribute"}),
    "mutates_and_prints": Case(script_of(Chatty), plain_works=True),
    "nested_values": Case(script_of(Structured), plain_works=True),
    "needs_gradients": Case(script_of(Gradient), plain_works=True, findings={"not_frozen"}),
}
