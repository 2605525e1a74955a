"""Runs mpsrun itself, as the user of a new file will."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from subject import FAILS_ON_CPU, RefusalError, require
from torch import Tensor, nn

Line = dict[str, Any]


@dataclass
class Mpsrun:
    program: str
    model: Path
    scratch: Path

    def report(self, *arguments: object) -> Any:
        command = [self.program, *map(str, arguments), "--json"]
        environment = os.environ | {"TMPDIR": str(self.scratch)}
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment)
        if not done.stdout:
            raise RefusalError(f"mpsrun ends with {done.returncode} on its export", code=FAILS_ON_CPU)
        return json.loads(done.stdout)

    def batch(self, items: dict[str, dict[str, Any]], *flags: object, output_format: str = "npy") -> dict[str, Line]:
        """The line of each record, on the CPU. The keys are words for the items."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        records = folder / "items.jsonl"
        records.write_text("".join(json.dumps({"id": name, **item}) + "\n" for name, item in items.items()))
        # The library is the judge. mpsrun's own check would object to two boxes of equal score that change places.
        plain = ["-d", "cpu", "--ignore-output", "output", "--output-dir", folder / "outputs"]
        report = self.report("batch", self.model, records, *plain, "--output-format", output_format, *flags)
        lines = {line["id"]: line for line in report.get("results", [])}
        for name in items:
            if "outputs" not in lines.get(name, {}):
                failed = lines.get(name, report)
                message = f"mpsrun fails on its export, for {name}: {failed['error']['message']}"
                raise RefusalError(message, code=failed["exit_code"])
        return lines

    def with_probe(self, probe: nn.Module, sample: Tensor, extras: dict[str, str]) -> "Mpsrun":
        """With a tiny model in the real one's place, to see what mpsrun does before or after it."""
        sizes = {i: torch.export.Dim.AUTO for i in range(sample.dim()) if sample.size(i) > 1}
        path = self.scratch / f"{type(probe).__name__}.pt2"
        torch.export.save(torch.export.export(probe, (sample,), dynamic_shapes=[sizes]), path, extra_files=extras)
        return Mpsrun(self.program, path, self.scratch)


def picture_in(line: Line) -> Tensor:
    return levels_of(require("PIL.Image", "pillow").open(line["picture"]))


def levels_of(picture: Any) -> Tensor:
    return torch.from_numpy(require("numpy").array(picture)).int()


def outputs_in(line: Line) -> list[Tensor]:
    return [torch.from_numpy(require("numpy").load(output["file"])) for output in line["outputs"]]
