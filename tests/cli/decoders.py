"""Language models for tests that need no transformers."""

import json
import zipfile
from pathlib import Path

import torch
from harness import DEVICE, ROOT, mpsrun
from torch import nn

SPELLER = ROOT / "models/speller.pt2"
ENGINES = ["libtorch", "mlx"]


def generate(model, *flags, device=DEVICE, faults="", **options):
    return mpsrun("run", model, "-d", device, *flags, env={"MPSRUN_EMULATOR_FAULTS": faults}, **options)


def text_of(result):
    return result.report["answer"]["text"]


def ids_of(result):
    return result.report["answer"]["token_ids"]


def write_records(records, name="items.jsonl"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def with_extras(model, name="changed.pt2", **files):
    """A copy in which `task=...` is task.json. A text is taken as it is."""
    with zipfile.ZipFile(model) as before, zipfile.ZipFile(name, "w") as after:
        top = before.namelist()[0].partition("/")[0]
        extras = {f"{top}/extra/{key}.json": value for key, value in files.items()}
        for entry in before.namelist():
            if entry not in extras:
                after.writestr(entry, before.read(entry))
        for entry, value in extras.items():
            if value is not None:
                after.writestr(entry, value if isinstance(value, str) else json.dumps(value))
    return name


def save_decoder(model, width, context, name="model.pt2", **files):
    sample = (
        torch.ones(1, 4, dtype=torch.long),
        torch.tensor(0),
        torch.tensor([1, 2, 3]),
        [torch.zeros(1, 1, 9, width)],
    )
    free = torch.export.Dim.DYNAMIC
    program = torch.export.export(model, sample, dynamic_shapes=[{1: free}, None, {0: free}, [{2: free}]])
    torch.export.save(program, "plain.pt2")
    return with_extras("plain.pt2", name, task={"task": "generate", "context": context}, **files)


class Reciter(nn.Module):
    """Whatever it is told, the token at position i is script[i]."""

    def __init__(self, script, vocabulary):
        super().__init__()
        self.script, self.tokens = nn.Buffer(torch.tensor([*script[1:], 0])), nn.Buffer(torch.arange(vocabulary))

    def forward(self, ids, start, rows, caches):
        positions = start + torch.arange(ids.size(1))
        caches[0].index_copy_(2, positions, ids.float()[:, None, :, None])
        return (self.script[positions[rows]][None, :, None] == self.tokens).float()


def reciter(script, vocabulary, **files):
    return save_decoder(Reciter(script, vocabulary), 1, len(script), **files)


def tokenizer_of(tokens, special=()):
    """Its tokens are joined as they are."""
    added = [{"id": tokens.index(token), "content": token, "special": True} for token in special]
    model = {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": []}
    return {"model": model, "added_tokens": added, "decoder": {"type": "Fuse"}}


class Attender(nn.Module):
    """One layer with random weights, whose logits depend on all of the text. `step` comes before its head."""

    def __init__(self, step=torch.tanh):
        super().__init__()
        self.embedding, self.project = nn.Embedding(26, 16), nn.Linear(16, 48, bias=False)
        self.head, self.step = nn.Linear(16, 26), step

    def forward(self, ids, start, rows, caches):
        positions = start + torch.arange(ids.size(1))
        x = self.embedding(ids) + (positions[:, None] * torch.logspace(0, -2, 16)).sin()
        query, key, value = self.project(x).unsqueeze(1).chunk(3, -1)
        caches[0].index_copy_(2, positions, torch.cat([key, value], -1))
        mask = torch.arange(caches[0].size(2)) <= positions[:, None]
        attended = nn.functional.scaled_dot_product_attention(3 * query, *caches[0].chunk(2, -1), mask).squeeze(1)
        return self.head(self.step(x + 3 * attended)[:, rows])

    @torch.no_grad()
    def logits(self, ids):
        """Of the whole text at once."""
        return self(torch.tensor([ids]), torch.tensor(0), torch.arange(len(ids)), [torch.zeros(1, 1, len(ids), 32)])[0]

    def greedy(self, text, count):
        ids = [LETTERS.index(letter) for letter in text]
        for _ in range(count):
            ids.append(int(self.logits(ids)[-1].argmax()))
        return ids[len(text) :]

    def saved(self, context=600, name="model.pt2", **files):
        return save_decoder(self, 32, context, name, tokenizer=tokenizer_of(LETTERS), **files)


LETTERS = list("abcdefghijklmnopqrstuvwxyz")
