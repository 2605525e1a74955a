"""Trains speller.pt2, a language model that writes numbers in words. It shows how to export a decoder of your own."""

import io
import json
import random
from pathlib import Path
from typing import Any

import torch
from archives import write_archive
from torch import Tensor, nn

FOLDER = Path(__file__).parent
WIDTH, HEADS, LAYERS, CONTEXT = 48, 4, 2, 96
SPECIAL_TOKENS = ["<unknown>", "<user>", "<assistant>", "<end>"]
TOKENS = [*SPECIAL_TOKENS, *"0123456789 -abcdefghijklmnopqrstuvwxyz"]
USER, ASSISTANT, END = 1, 2, 3

SMALL_NUMBERS = """
zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen
nineteen
"""
TENS = "twenty thirty forty fifty sixty seventy eighty ninety"


def in_words(number: int) -> str:
    if number < 20:
        return SMALL_NUMBERS.split()[number]
    return TENS.split()[number // 10 - 2] + (f"-{in_words(number % 10)}" if number % 10 else "")


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.project, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor, positions: Tensor, mask: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        query, key, value = self.project(self.norm(x)).unflatten(2, (3 * HEADS, -1)).transpose(1, 2).chunk(3, 1)
        keys.index_copy_(2, positions, key)
        values.index_copy_(2, positions, value)
        x = x + self.out(
            nn.functional.scaled_dot_product_attention(query, keys, values, mask).transpose(1, 2).flatten(2)
        )
        result: Tensor = x + self.mlp(x)
        return result


class Speller(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(TOKENS), WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, len(TOKENS)))
        self.slopes = nn.Buffer(torch.logspace(0, -1.5, HEADS).view(HEADS, 1, 1))

    def forward(self, ids: Tensor, start: Tensor, rows: Tensor, caches: list[Tensor]) -> Tensor:
        positions = start + torch.arange(ids.size(1), device=ids.device)
        distances = positions[:, None] - torch.arange(caches[0].size(2), device=ids.device)
        # A token attends less to those further back, and not at all to later ones.
        mask = (-self.slopes * distances).masked_fill(distances < 0, -torch.inf).unsqueeze(0)
        x = self.embedding(ids)
        for layer, keys, values in zip(self.layers, caches[::2], caches[1::2], strict=True):
            x = layer(x, positions, mask, keys, values)
        logits: Tensor = self.head(x[:, rows])
        return logits


def empty_caches(batch_size: int, capacity: int) -> list[Tensor]:
    return [torch.zeros(batch_size, HEADS, capacity, WIDTH // HEADS) for _ in range(2 * LAYERS)]


def random_conversation() -> list[int]:
    ids: list[int] = []
    while len(ids) <= CONTEXT:
        number = random.randrange(100)
        ids += [USER, *map(TOKENS.index, str(number)), ASSISTANT, *map(TOKENS.index, in_words(number)), END]
    return ids[: CONTEXT + 1]


def train(steps: int = 1500, batch_size: int = 16) -> Speller:
    model = Speller()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for _ in range(steps):
        ids = torch.tensor([random_conversation() for _ in range(batch_size)])
        logits = model(ids[:, :-1], torch.tensor(0), torch.arange(CONTEXT), empty_caches(batch_size, CONTEXT))
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(logits.transpose(1, 2), ids[:, 1:]))
        optimizer.step()
        schedule.step()
    return model.eval()


def extra_files() -> dict[str, str]:
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    vocabulary = {token: i for i, token in enumerate(TOKENS)}
    tokenizer = {
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "unk_token": "<unknown>"},
        "added_tokens": [
            {"id": i, "content": token, "special": True, **flags} for i, token in enumerate(SPECIAL_TOKENS)
        ],
        "decoder": {"type": "Fuse"},
    }
    question: list[Any] = ["<user>", {"role": "user", "trims_start": True, "trims_end": True}, "<assistant>"]
    answered = [*question, {"role": "assistant"}, "<end>"]
    turns = {"only_turn": question, "first_turn": answered, "middle_turn": answered, "last_turn": question}
    files = {
        "task.json": {"task": "generate", "context": CONTEXT},
        "generation_config.json": {"eos_token_id": END},
        "tokenizer.json": tokenizer,
        "chat_format.json": {"plain": turns},
    }
    return {name: json.dumps(content) for name, content in files.items()}


def save_decoder(model: nn.Module, file: io.BytesIO) -> None:
    sample = (torch.tensor([[USER, 8, 6, ASSISTANT]]), torch.tensor(0), torch.tensor([2, 3]), empty_caches(1, 16))
    free = torch.export.Dim.DYNAMIC
    program = torch.export.export(model, sample, dynamic_shapes=[{1: free}, None, {0: free}, [{2: free}] * 2 * LAYERS])
    torch.export.save(program, file, extra_files=extra_files())


def main() -> None:
    torch.manual_seed(0)
    random.seed(0)
    saved = io.BytesIO()
    save_decoder(train(), saved)
    write_archive(saved, FOLDER / "speller.pt2")


if __name__ == "__main__":
    main()
