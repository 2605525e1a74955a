"""The files of a model, in a folder or on the Hugging Face hub."""

import json
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

from subject import BAD_MODEL_FILE, RefusalError, first_line, require


class Repository:
    def __init__(self, name: str) -> None:
        self.name = str(Path(name).expanduser()) if name.startswith("~") else name
        self.is_folder = Path(self.name).is_dir()
        if not self.is_folder and Path(self.name).exists():
            raise RefusalError(f"{name} is a file", "Name the folder that holds it and its config.json.")

    def path(self, file: str) -> Path | None:
        """None if there is no such file. A hub that does not answer has not said so."""
        if self.is_folder:
            path = Path(self.name, file)
            return path if path.is_file() else None
        hub, errors = require("huggingface_hub", "transformers"), require("huggingface_hub.errors", "transformers")
        try:
            return Path(hub.hf_hub_download(self.name, file))
        except errors.LocalEntryNotFoundError as error:
            # A mirror's 404 does not say whether the file or the model is missing. Any model has a config.json.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            is_absent = status == HTTPStatus.NOT_FOUND and file != "config.json"
            if is_absent or hub.try_to_load_from_cache(self.name, file) is hub._CACHED_NO_EXIST:
                return None
            cause: BaseException = error.__cause__ or error
        except errors.EntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            cause = error
        raise RefusalError(
            f"{self.name} is no folder, and the Hugging Face hub does not give its {file} ({first_line(cause)})",
            "Check the name and the network. A gated model needs HF_TOKEN. For torchvision, write torchvision:NAME.",
            BAD_MODEL_FILE,
        )

    def fetch(self, *files: str) -> None:
        """The libraries take a file that they cannot get for absent, and go on with their defaults."""
        for file in files:
            self.path(file)

    def fetch_tokenizer(self) -> None:
        self.fetch("tokenizer.json")
        if "added_tokens_decoder" not in (self.json("tokenizer_config.json") or {}):
            self.fetch("special_tokens_map.json", "added_tokens.json")

    def sources(self) -> list[Path]:
        """What loading may read. An earlier export may lie among those files."""
        config = self.path("config.json")
        paths = [*config.parent.glob("*"), *config.parent.glob("*/*")] if config else []
        return [path for path in paths if path.suffix.lower() != ".pt2"]

    def json(self, file: str) -> Any:
        path = self.path(file)
        try:
            return json.loads(path.read_bytes()) if path else None
        except ValueError as error:
            raise RefusalError(f"{file} of {self.name} is not JSON: {error}", code=BAD_MODEL_FILE) from error

    def load_with(self, load: Callable[..., Any], **options: Any) -> Any:
        """It runs no code from the repository."""
        try:
            return load(self.name, trust_remote_code=False, **options)
        except ImportError as error:
            raise RefusalError(" ".join(str(error).split())) from error
        except (OSError, ValueError) as error:
            raise RefusalError(f"{self.name} does not load: {first_line(error)}", code=BAD_MODEL_FILE) from error

    def load(self, kind: str, **options: Any) -> Any:
        """Through transformers' class of this name."""
        if kind == "AutoTokenizer":
            self.fetch_tokenizer()
        elif kind in ("AutoImageProcessor", "AutoFeatureExtractor"):
            self.fetch("preprocessor_config.json", "processor_config.json")
        return self.load_with(getattr(require("transformers"), kind).from_pretrained, **options)

    def load_model(self, kind: str, dtype: str = "float32", **options: Any) -> Any:
        return self.load_model_and_pooler(kind, dtype, **options)[0]

    def load_model_and_pooler(self, kind: str, dtype: str = "float32", **options: Any) -> tuple[Any, bool]:
        """With whether the pooler's weights are missing. transformers would fill in any others with random numbers."""
        model, info = self.load(kind, dtype=dtype, output_loading_info=True, **options)
        # No sentence model and no decoder uses a pooler.
        of_pooler = {key for key in info["missing_keys"] if key.startswith(("pooler.", "encoder.pooler."))}
        # Only training uses it.
        missing = sorted(key for key in {*info["missing_keys"]} - of_pooler if not key.endswith("masked_spec_embed"))
        if missing:
            raise RefusalError(f"{self.name} has no weights for {', '.join(missing[:3])}", code=BAD_MODEL_FILE)
        return model, bool(of_pooler)
