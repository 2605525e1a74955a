"""The compiler's and the linker's part of scripts/check-macos."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

Batch = tuple[Path, ...]

# What zig's driver would define. With Apple's annotations, what the libc++ of macOS 14 lacks does not compile.
LIBCXX_FEATURES = "THREADS MONOTONIC_CLOCK FILESYSTEM LOCALIZATION UNICODE WIDE_CHARACTERS RANDOM_DEVICE TERMINAL"
LIBCXX_SETTINGS = [
    *(f"HAS_{feature}=1" for feature in LIBCXX_FEATURES.split()),
    "HAS_VENDOR_AVAILABILITY_ANNOTATIONS=1",
    "ABI_VERSION=1",
    "ABI_NAMESPACE=__1",
    "PSTL_BACKEND_SERIAL",
    "HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE",
    "ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE",
]

# Newer headers have these, and those of Xcode 15 and 16 do not.
NOT_IN_OLDER_XCODE = re.compile(r"\bstd::(jthread|stop_token|stop_source|stop_callback|osyncstream|execution)\b")

LIBRARY_HEADERS = """
CLI doctest fast_float fmt histedit.h jconfig.h jerror.h jmorecfg.h jpeglib.h libexif libheif nlohmann pcre2.h
png.h pngconf.h pnglibconf.h sndfile.h soxr.h spdlog tiff.h tiffconf.h tiffio.h tiffvers.h utf8proc.h webp
xxhash.h zip.h zipconf.h
"""
LIBRARY_SYMBOLS = re.compile(
    r"_history|_(el|exif|heif|jpeg|pcre2|png|sf|soxr|utf8proc|zip)_|_(TIFF|WebP)|__Z\w{1,4}(3fmt|6spdlog)"
)
LIBCXX_SYMBOLS = re.compile(
    r"__Z(T[ISVT]|T[hv][n0-9_]+)?(N[KO]?)?(St|10__cxxabiv1)|__Z(n[aw]|d[al])|__ZTI(PK)?[a-z]$|___(cxa_|gxx_|dynamic_cast)"
)

MUST_BE_REJECTED = {
    "floating-point from_chars": "#include <charconv>\nvoid f(char* s, double& x) { std::from_chars(s, s, x); }",
    "a header of Linux": "#include <sys/prctl.h>",
    "a function of glibc": 'extern "C" int get_nprocs();\nint f() { return get_nprocs(); }',
    "a function that libtorch does not export": "namespace at { void absent(); }\nvoid f() { at::absent(); }",
    "a function that MLX does not export": "namespace mlx::core { void absent(); }\nvoid f() { mlx::core::absent(); }",
    "jthread": "#include <thread>\nstd::jthread* thread;",
}


def symbols(files: list[Path], which: str) -> set[str]:
    command = ["llvm-nm", "--extern-only", "--just-symbol-name", which, *map(str, files)]
    return set(re.findall(r"^_\S*[^:\s]$", subprocess.check_output(command, text=True), re.MULTILINE))


def library_flags(configured: Path, out: Path) -> list[str]:
    """The build's definitions, and its libraries' headers without those of Linux that lie beside them."""
    commands = json.loads((configured / "compile_commands.json").read_text())
    cache = (configured / "CMakeCache.txt").read_text()
    folders = [
        Path(path) for path in re.findall(r"^(?:jpeg|zip|fast_float)_INCLUDE_DIR:PATH=(.*)", cache, re.MULTILINE)
    ]
    (out / "include").mkdir()
    for name in LIBRARY_HEADERS.split():
        found = (
            path for folder in folders for path in [folder / name, *folder.glob(f"*-linux-gnu/{name}")] if path.exists()
        )
        if path := next(found, None):
            (out / "include" / name).symlink_to(path)
    words = {word for entry in commands for word in shlex.split(entry["command"])}
    return [
        *sorted(word for word in words if word.startswith("-D")),
        f"-I{configured / 'lib'}",
        f"-isystem{out / 'include'}",
    ]


def counterpart_on_mac(source: Path) -> Path:
    return source.with_stem(source.stem.replace("_linux", "_macos").replace("_with_toolkit", "_without_toolkit"))


def batches_of_build(configured: Path) -> dict[Batch, bool]:
    """The files that a Mac compiles together, and whether they have libtorch's precompiled headers."""
    batches = {}
    for entry in json.loads((configured / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        is_batch = file.parent.name == "Unity"
        members = re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE) if is_batch else [file]
        batch = tuple(counterpart_on_mac(Path(member).resolve()) for member in members)
        batches[batch] = "mpsrun_tensor.dir/cmake_pch" in entry["command"]
    return batches


def faults_of_mlx_wheel(wheel: Path, oldest: Path) -> list[str]:
    """pip takes another wheel on each version of macOS, and one build of mpsrun must load with any of them."""
    libraries = wheel / "mlx/lib"
    linked = subprocess.check_output(
        ["llvm-objdump", "--macho", "--dylibs-used", libraries / "libmlx.dylib"], text=True
    )
    needed = ["mlx.metallib", *re.findall(r"^\s+@\w+/(\S+)", linked, re.MULTILINE)]
    faults = [f"lacks {name} beside libmlx" for name in needed if not (libraries / name).exists()]
    if f"macosx_{wheel.name}_" not in next(wheel.glob("*.dist-info/WHEEL")).read_text():
        faults.append("is that of another version")
    for header in (oldest / "mlx/include/mlx").rglob("*.h"):
        own = wheel / header.relative_to(oldest)
        if not own.exists() or own.read_bytes() != header.read_bytes():
            faults.append(f"has another {header.name}")
    return [f"MLX's wheel for macOS {wheel.name} {fault}" for fault in faults]


class Toolchain:
    def __init__(self, configured: Path, zig: Path, wheel: Path, mlx_wheels: list[Path], out: Path) -> None:
        self.out = out
        torch, headers = wheel / "torch", zig / "lib"
        self.command = [
            *shlex.split("clang --no-default-config --driver-mode=g++ -std=c++20 -target arm64-apple-macos14.0"),
            *shlex.split("-nostdlibinc -Wall -Wextra -Wpedantic -Wshadow -Werror -Wno-c2y-extensions"),
            *(f"-D_LIBCPP_{setting}" for setting in LIBCXX_SETTINGS),
            *(f"-isystem{path}" for path in [headers / "libcxx/include", headers / "libcxxabi/include"]),
            *(f"-isystem{path}" for path in [torch / "include", torch / "include/torch/csrc/api/include"]),
            f"-isystem{mlx_wheels[0] / 'mlx/include'}",
            f"-idirafter{headers / 'libc/include/any-darwin-any'}",
            # macOS's math.h asks for a part of float.h, after which zig's libc++ skips the rest, which doctest needs.
            "-DDBL_EPSILON=__DBL_EPSILON__",
            *(f"-I{ROOT / 'lib' / part}" for part in ["common", "supervisor", "worker"]),
            *library_flags(configured, out),
        ]
        self.of_torch = symbols([torch / "lib" / f"lib{name}.dylib" for name in ["torch_cpu", "c10"]], "--defined-only")
        self.of_mlx = set.intersection(
            *(symbols([each / "mlx/lib/libmlx.dylib"], "--defined-only") for each in mlx_wheels)
        )
        self.of_system = set(re.findall(r"_[\w$]+", (headers / "libc/darwin/libSystem.tbd").read_text()))
        batches = batches_of_build(configured)
        self.batch_of = {source: batch for batch in batches for source in batch}
        self.with_precompiled = {batch for batch, has_precompiled in batches.items() if has_precompiled}
        self.precompiled = out / "libtorch.pch"
        header: list[str | Path] = [
            "-x",
            "c++-header",
            "-fpch-instantiate-templates",
            ROOT / "lib/worker/precompiled.h",
            "-o",
            self.precompiled,
        ]
        subprocess.run([*self.command, *header], check=True)

    def object_of(self, batch: Batch) -> Path:
        return self.out / "-".join(batch[0].relative_to(ROOT).with_suffix(".o").parts)

    def compile(self, batch: Batch) -> str:
        """What is wrong with the files, if anything."""
        flags = ["-include-pch", str(self.precompiled)] if batch in self.with_precompiled else []
        flags += (f"-include{source}" for source in batch[:-1])
        result = subprocess.run(
            [*self.command, *flags, "-c", batch[-1], "-o", self.object_of(batch)], capture_output=True, text=True
        )
        return f"a file does not compile:\n{result.stderr}" if result.returncode else ""

    def faults(self, sources: list[Path]) -> list[str]:
        faults = [
            f"{source}: older Xcodes have no {match[0]}"
            for source in sources
            if (match := NOT_IN_OLDER_XCODE.search(source.read_text()))
        ]
        batches = sorted({self.batch_of.get(source, (source,)) for source in sources if source.suffix == ".cpp"})
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            faults += filter(None, pool.map(self.compile, batches))
        if faults:
            return faults
        objects = [self.object_of(batch) for batch in batches]
        needed = symbols(objects, "--undefined-only") - symbols(objects, "--defined-only")
        self.used_of_torch = needed & self.of_torch
        self.used_of_mlx = needed & self.of_mlx
        rest = sorted(needed - self.of_torch - self.of_mlx - self.of_system - {"___dso_handle"})
        return [
            f"nothing on macOS exports {name}"
            for name in rest
            if not (LIBCXX_SYMBOLS.match(name) or LIBRARY_SYMBOLS.match(name))
        ]


def main() -> None:
    configured, zig, wheel, mlx_folder, out = (Path(argument).resolve() for argument in sys.argv[1:])
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    mlx_wheels = sorted(mlx_folder.iterdir())
    if faults := [fault for each in mlx_wheels for fault in faults_of_mlx_wheel(each, mlx_wheels[0])]:
        sys.exit("\n".join(f"error: {fault}" for fault in faults))
    toolchain = Toolchain(configured, zig, wheel, mlx_wheels, out)
    for trouble, code in MUST_BE_REJECTED.items():
        (out / "trouble.cpp").write_text(code + "\n")
        if not toolchain.faults([out / "trouble.cpp"]):
            sys.exit(f"error: this check would not notice {trouble}")

    files = [path for folder in ["app", "lib", "tests"] for path in sorted((ROOT / folder).rglob("*"))]
    sources = [path for path in files if path.suffix in (".cpp", ".h") and path == counterpart_on_mac(path)]
    if faults := toolchain.faults(sources):
        sys.exit("\n".join(f"error: {fault}" for fault in faults))
    count = sum(path.suffix == ".cpp" for path in sources)
    print(f"{count} files compile for macOS 14 on arm64.")
    print(f"The macOS wheel exports all {len(toolchain.used_of_torch)} symbols of libtorch that they use.")
    print(
        f"Each of {len(mlx_wheels)} Metal wheels exports all {len(toolchain.used_of_mlx)} symbols of MLX that they use."
    )


if __name__ == "__main__":
    main()
