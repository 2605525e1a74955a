"""The command that installs a missing package, for the way in which mpsrun itself was installed."""

import json
import re
import shlex
import sys
from importlib import metadata
from pathlib import Path

# What transformers and timm bring.
BROUGHT_BY_EXTRA = {"huggingface_hub", "jinja2", "numpy", "pillow", "torchvision"}


def name_in(requirement: str) -> str:
    return re.split(r"[^\w-]", requirement)[0]


def is_in_extra(package: str, mpsrun: metadata.Distribution) -> bool:
    named = {name_in(line) for line in mpsrun.requires or [] if "extra ==" in line}
    return name_in(package) in named | BROUGHT_BY_EXTRA


def origin_of(mpsrun: metadata.Distribution) -> str:
    """As it follows a requirement's name. Empty for a package from an index."""
    origin = json.loads(mpsrun.read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        return f" @ git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return f" @ {origin['url']}" if origin else ""


def install_command(*packages: str) -> str:
    pip = [sys.executable, "-m", "pip", "install"]
    mpsrun = next(iter(metadata.distributions(name="mpsrun")), None)
    if mpsrun is None:
        return shlex.join([*pip, *packages])
    others = [package for package in packages if not is_in_extra(package, mpsrun)]
    # uv keeps no pip in a tool's environment, and removes what it did not install there.
    if Path(sys.prefix, "uv-receipt.toml").exists():
        additions = [word for package in others for word in ("--with", package)]
        return shlex.join(["uv", "tool", "install", f"mpsrun[export]{origin_of(mpsrun)}", *additions])
    return shlex.join([*pip, *(others or ["mpsrun[export]"])])
