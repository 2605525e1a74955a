"""The files of a model, in a folder or on the Hugging Face hub."""

import json
from pathlib import Path
from typing import Any

from subject import BAD_MODEL_FILE, RefusalError, require


class Repository:
    def __init__(self, name: str) -> None:
        self.name = str(Path(name).expanduser()) if name.startswith("~") else name
        self.is_folder = Path(self.name).is_dir()
        if not self.is_folder and Path(self.name).exists():
            raise RefusalError(f"{name} is a file", "Name the folder that holds it and its config.json.")

    def path(self, file: str) -> Path | None:
        """None if there is no such file."""
        if self.is_folder:
            path = Path(self.name, file)
            return path if path.is_file() else None
        hub, errors = require("huggingface_hub", "transformers"), require("huggingface_hub.errors", "transformers")
        try:
            return Path(hub.hf_hub_download(self.name, file))
        except errors.EntryNotFoundError as error:
            if file != "config.json" or not isinstance(error, errors.LocalEntryNotFoundError):
                return None
            cause: Exception = error
        except (OSError, ValueError) as error:
            cause = error
        reason = str(cause).strip().partition("\n")[0]
        raise RefusalError(
            f"{self.name} is no folder, and the Hugging Face hub does not give it ({reason})",
            "Check the name and the network. A gated model needs HF_TOKEN. For torchvision, write torchvision:NAME.",
            BAD_MODEL_FILE,
        )

    def json(self, file: str) -> Any:
        path = self.path(file)
        try:
            return json.loads(path.read_bytes()) if path else None
        except ValueError as error:
            raise RefusalError(f"{file} of {self.name} is not JSON: {error}", code=BAD_MODEL_FILE) from error

    def load(self, kind: str, **options: Any) -> Any:
        """Through transformers' class of this name, which runs no code from the repository."""
        loader = getattr(require("transformers"), kind)
        try:
            return loader.from_pretrained(self.name, trust_remote_code=False, **options)
        except ImportError as error:
            raise RefusalError(" ".join(str(error).split())) from error
        except (OSError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise RefusalError(f"{self.name} does not load: {reason}", code=BAD_MODEL_FILE) from error

    def load_model(self, kind: str, **options: Any) -> Any:
        """In float32. transformers would fill in missing weights with random numbers."""
        model, info = self.load(kind, dtype="float32", output_loading_info=True, **options)
        # No sentence model uses BERT's pooler.
        missing = sorted(key for key in info["missing_keys"] if not key.startswith("pooler."))
        missing = [key for key in missing if not key.endswith("masked_spec_embed")]  # Only training uses it.
        if missing:
            raise RefusalError(f"{self.name} has no weights for {', '.join(missing[:3])}", code=BAD_MODEL_FILE)
        return model
