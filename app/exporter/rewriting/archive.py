"""Reads the programs of a file, and writes the new one, a weight at a time."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from rewriting.casting import Cast, cast_values
from rewriting.graph import CPU, Json, code_of, dtype_of
from rewriting.packing import load_packed
from rewriting.program import Program, Weight

# PyTorch's writer adds the others by itself.
FORMAT_RECORDS = ("archive_format", "archive_version")


class Original:
    def __init__(self, path: Path) -> None:
        self.zip = zipfile.ZipFile(path)
        self.top = self.zip.namelist()[0].partition("/")[0]
        self.records = [name.partition("/")[2] for name in self.zip.namelist() if not name.endswith("/")]

    def read(self, record: str) -> bytes:
        return self.zip.read(f"{self.top}/{record}")

    def program(self, name: str) -> Program:
        stored = {}
        for kind in ("weights", "constants"):
            for path, entry in json.loads(self.read(f"data/{kind}/{name}_{kind}_config.json"))["config"].items():
                stored[path] = (f"data/{kind}/{entry['path_name']}", entry["tensor_meta"])
        return Program(json.loads(self.read(f"models/{name}.json")), stored)

    def sample_inputs(self, name: str, casts: list[Cast]) -> bytes:
        """Objects of the user's own classes are not unpickled, and so cannot be cast."""
        record = f"data/sample_inputs/{name}.pt"
        content = self.read(record) if record in self.records else b""
        try:
            sample = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        except Exception:
            return b"" if casts else content
        for cast in casts:
            sample = pytree.tree_map_only(torch.Tensor, cast.of_values, sample)
        saved = io.BytesIO()
        torch.save(sample, saved)
        return saved.getvalue()


class NewFile:
    def __init__(self, path: Path, original: Original) -> None:
        self.original = original
        self.writer: Any = torch._C.PyTorchFileWriter(str(path))
        self.file_names: dict[tuple[object, ...], str] = {}
        for record in FORMAT_RECORDS:
            self.write(record, original.read(record))

    def write(self, record: str, content: bytes | Json) -> None:
        data = content if isinstance(content, bytes) else json.dumps(content, separators=(",", ":")).encode()
        self.writer.write_record(record, data, len(data))

    def values_of(self, weight: Weight) -> torch.Tensor:
        """All of its storage, which tied weights share."""
        place, key = weight.source
        if key:
            return load_packed(Path(place))[key]
        content, dtype = bytearray(self.original.read(place)), dtype_of(weight.meta["dtype"])
        return torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)

    def add_values(self, weight: Weight, dtype: torch.dtype, folder: str) -> str:
        key = (weight.source, dtype, folder)
        if key not in self.file_names:
            self.file_names[key] = f"{'weight' if folder == 'weights' else 'tensor'}_{len(self.file_names)}"
            values = cast_values(self.values_of(weight), dtype)
            self.writer.write_record(f"data/{folder}/{self.file_names[key]}", values.untyped_storage(), values.nbytes)
        return self.file_names[key]

    def add_program(self, name: str, program: Program, sample_inputs: bytes) -> None:
        configs: dict[str, Json] = {"weights": {}, "constants": {}}
        for value, weight in program.weights.items():
            dtype, folder = program.graph.dtype(value), "weights" if weight.is_persistent else "constants"
            configs[folder][weight.path] = {
                "path_name": self.add_values(weight, dtype, folder),
                "is_param": weight.kind == "parameter",
                "use_pickle": False,
                "tensor_meta": weight.meta | {"dtype": code_of(dtype), "device": CPU},
            }
        for folder, config in configs.items():
            self.write(f"data/{folder}/{name}_{folder}_config.json", {"config": config})
        self.write(f"models/{name}.json", program.json)
        self.write(f"data/sample_inputs/{name}.pt", sample_inputs)

    def finish(self, extra_files: dict[str, bytes]) -> None:
        for name, content in extra_files.items():
            self.write(f"extra/{name}", content)
        self.writer.write_end_of_file()


def append_extra_file(path: Path, name: str, text: str) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(f"{path.stem}/extra/{name}", text)
