"""Writes a few valid inputs of each parser into FOLDER/PARSER."""

import io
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


matrix = torch.ones(2, 3)
nested = OrderedDict(a=[matrix.t(), 2**40, 0.5, None], b=(torch.nn.Parameter(matrix), "text", True))
SEEDS = {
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
