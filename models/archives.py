"""Writes a saved model without the folders of the machine that trained it."""

import io
import pickle
import pickletools
import zipfile
from pathlib import Path

import torch

SOURCE_FOLDERS = [f"{Path(__file__).resolve().parent}/", f"{Path(torch.__file__).parents[1]}/"]


def without_folders(pickled: bytes) -> bytes:
    def encoded(text: str) -> bytes:
        return pickle.BINUNICODE + len(text.encode()).to_bytes(4, "little") + text.encode()

    for _, text, _ in pickletools.genops(pickled):
        for folder in SOURCE_FOLDERS:
            if isinstance(text, str) and text.startswith(folder):
                pickled = pickled.replace(encoded(text), encoded(text.removeprefix(folder)))
    return pickled


def write_archive(saved: io.BytesIO, path: Path) -> None:
    """It keeps its source lines."""
    with zipfile.ZipFile(saved) as before, zipfile.ZipFile(path, "w") as after:
        for name in before.namelist():
            data = before.read(name)
            if name.endswith(".debug_pkl"):
                data = without_folders(data)
            for folder in SOURCE_FOLDERS if name.endswith(".json") else []:
                data = data.replace(folder.encode(), b"")
            after.writestr(name, data)
