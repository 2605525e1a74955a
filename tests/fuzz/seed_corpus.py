"""Writes a few valid inputs of each parser into FOLDER/PARSER."""

import base64
import io
import json
import struct
import sys
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import safetensors.torch
import torch


def saved(save, *arguments):
    file = io.BytesIO()
    save(file, *arguments)
    return file.getvalue()


def pickle_of(value, protocol):
    archive = saved(lambda file: torch.save(value, file, pickle_protocol=protocol))
    return zipfile.ZipFile(io.BytesIO(archive)).read("archive/data.pkl")


class Small(torch.nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body, self.weight = body, torch.nn.Parameter(torch.ones(2, 2))
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x, more):
        self.total += more["step"]
        return self.body(x @ self.weight)


def pt2_of(body, decomposed):
    """Without the parts that mpsrun does not read, so that more mutations hit those that it does."""
    rows = torch.export.Dim("rows", max=9)
    shapes = [{0: 2 * rows}, {"step": None}]
    program = torch.export.export(Small(body), (torch.ones(4, 2), {"step": 1}), dynamic_shapes=shapes)
    archive = zipfile.ZipFile(
        io.BytesIO(saved(lambda file: torch.export.save(program.run_decompositions() if decomposed else program, file)))
    )

    def read(name):
        unread = {"stack_trace", "torch_fn", "from_node", "kind", "requires_grad", "is_hop_single_tensor_return"}
        parsed = json.loads(archive.read(f"archive/{name}"), object_hook=lambda o: {k: o[k] for k in o.keys() - unread})
        return json.dumps(parsed, separators=(",", ":")).encode()

    return read("models/model.json") + b"\0" + read("data/weights/model_weights_config.json")


BODIES = [
    lambda y: {"a": y[y > 0], "b": [y.split(1, 1), y.size(0) // 2]},
    lambda y: torch.cond(y.sum() > 0, lambda z: z.sin(), lambda z: z * 1, (y,)),
    lambda y: torch.while_loop(lambda z: z.sum() < 9, lambda z: (z + 1,), (y,)),
    torch.autocast("cpu")(lambda y: (y.t() @ y).softmax(0).float()),
]
matrix = torch.ones(2, 3)
nested = OrderedDict(a=[matrix.t(), 2**40, 0.5, None], b=(torch.nn.Parameter(matrix), "text", True))
CHARACTER_MAP = base64.b64encode(struct.pack("<257I", 1024, *[0] * 97, 0x561, *[0] * 158) + b"b\0").decode()
TOKENIZER_STEPS = {
    "added_tokens": [{"id": 3, "content": "<m>", "lstrip": True, "single_word": True, "normalized": True}],
    "truncation": {"max_length": 6, "direction": "Left"},
    "normalizer": {
        "type": "Sequence",
        "normalizers": [
            {"type": "Precompiled", "precompiled_charsmap": CHARACTER_MAP},
            {"type": "Replace", "pattern": {"Regex": r"[\w-]{2,}\s"}, "content": "x"},
            *({"type": name} for name in ["BertNormalizer", "NFKC", "Strip"]),
        ],
    },
    "pre_tokenizer": {
        "type": "Sequence",
        "pretokenizers": [
            {"type": "Split", "pattern": {"String": "-"}, "behavior": "MergedWithNext", "invert": True},
            {"type": "Metaspace", "replacement": "_", "prepend_scheme": "first"},
            {"type": "ByteLevel"},
        ],
    },
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "s", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "pair": [{"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"s": {"ids": [1]}},
    },
}
TOKENIZER_MODELS = [
    {"type": "WordPiece", "vocab": {"?": 0, "b": 1, "##b": 2}, "unk_token": "?", "max_input_chars_per_word": 9},
    {"type": "BPE", "vocab": {"?": 0, "b": 1, "bb": 2, "<0x5F>": 4}, "merges": ["b b"], "byte_fallback": True},
    {"type": "Unigram", "vocab": [["?", 0], ["b", -1.5], ["bb", -2]], "unk_id": 0},
]
DECODERS = [
    {"type": "ByteLevel"},
    {"type": "Metaspace", "replacement": "_", "prepend_scheme": "first"},
    {"type": "WordPiece", "prefix": "##"},
    {"type": "BPEDecoder", "suffix": "b"},
    {
        "type": "Sequence",
        "decoders": [
            {"type": "Replace", "pattern": {"String": "_"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ],
    },
]
DECODED_MODEL = {"type": "BPE", "vocab": {"_b": 1, "Ã": 2, "©": 3, "<0xC3>": 4, "<0xA9>": 5, "##?": 6}, "merges": []}
QUESTION = ["<s>", {"date": "%d %b"}, {"role": "user", "trims_start": True, "trims_end": True}]
ANSWERED = [*QUESTION, {"role": "assistant", "after": "</t>", "drops_newlines": True}]
TURNS = {"only_turn": QUESTION, "first_turn": ANSWERED, "middle_turn": ANSWERED, "last_turn": QUESTION}
CHAT_FORMAT = {
    "plain": TURNS,
    "with_system": TURNS | {name: [{"role": "system"}, *QUESTION] for name in ("only_turn", "last_turn")},
    "exceptions": [{"role": "user", "texts": ["x", "y"]}, {"role": "system", "texts": []}],
}
MESSAGES = [{"role": role, "content": " é</t>\n<s> "} for role in ("system", "user", "assistant", "user")]
SEEDS = {
    "decoder": [json.dumps({"model": DECODED_MODEL, "decoder": step}).encode() + bytes(range(8)) for step in DECODERS],
    "chat": [f"{json.dumps(CHAT_FORMAT)}\0{json.dumps(MESSAGES[first:])}".encode() for first in (0, 1, 3)],
    "settings": [
        b'{"do_sample":true,"temperature":0.6,"top_k":20,"top_p":0.9,"min_p":0.1,"eos_token_id":[1,2],"typical_p":1.0}',
        b'{"bad_words_ids":[[1],[2,3]],"sequence_bias":[[[4],-1.5]],"stop_strings":["a"],"forced_eos_token_id":[2]}',
    ],
    "tokenizer": [
        (json.dumps(steps | {"model": model}) + "\0abb <m> é-中 ").encode()
        for model in TOKENIZER_MODELS
        for steps in ({}, TOKENIZER_STEPS)
    ],
    "value": [
        b"01x3:int64:0..9",
        b"0scalar:0.5:half",
        b'0[[1,2.5],[true,"NaN"]]',
        b"1-1e3",
        b'2{"1":"2:ones","2":null}',
        b'3[["2x2"],1,true]',
    ],
    "npy": [saved(np.save, array) for array in [np.ones((2, 3), ">f4").T, np.array(True), np.zeros((0, 2), "c8")]],
    "safetensors": [safetensors.torch.save({"a": matrix.bfloat16(), "b": matrix[:0].long()}, {"by": "seed"})],
    "pickle": [
        pickle_of(value, protocol) for value in [nested, torch.ones(12, dtype=torch.uint16)] for protocol in (2, 4)
    ],
    "pt2": [pt2_of(body, decomposed) for body in BODIES for decomposed in (False, True)],
    "table": [
        b'@T\r\na;b\r\n1.234,5;"-2"\r\n',
        b"@,0,1\n0,1e3,nan\n",
        b'@{"a":1,"b":"2"}\n{"a":3,"b":4}',
        b"Pa\tb\n1 000\tTRUE\n",
        b'@{"schema":1,"outputs":[{"name":"a","shape":[1],"dtype":"complex64","values":[[1,2]]},{"name":"b","type":"int","value":1}]}',
    ],
    "suite": [
        b'{"schema":1,"defaults":{"model":"a","strict":true},"cases":[{"name":"b","input":{"x":[1]},"seed":1,"requires":["gpu"],"expect-exit":5,"allow_emulator":false}]}'
    ],
}

for parser, seeds in SEEDS.items():
    folder = Path(sys.argv[1]) / parser
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed{number}").write_bytes(seed)
