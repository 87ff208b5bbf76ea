"""Compile the C core on the host that runs it."""

import hashlib
import os
import shlex
import tempfile
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.system import commands
from hostagent.system.distro import install_fix

SOURCES = Path(__file__).with_name("c")
# Root builds here for the service, which then runs nothing that its own user could have written.
SHIPPED = Path(__file__).with_name("_built")
_LIBRARIES = {"libaio.h": ("-DHAVE_LIBAIO", "-laio"), "liburing.h": ("-DHAVE_LIBURING", "-luring")}


def has_header(header: str) -> bool:
    folders = [*filter(None, os.environ.get("CPATH", "").split(":")), "/usr/local/include", "/usr/include"]
    return any(Path(folder, header).is_file() for folder in folders)


def find_compiler() -> str:
    if compiler := os.environ.get("CC") or next(filter(None, map(commands.which, ("cc", "gcc", "clang"))), None):
        return compiler
    raise Failure("there is no C compiler, which the benchmark's core needs.", install_fix("compiler"))


def _options() -> list[str]:
    libraries = [option for header, options in _LIBRARIES.items() if has_header(header) for option in options]
    own = ["-O3", "-std=gnu11", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread"]
    return [*own, *shlex.split(os.environ.get("CFLAGS", "")), *libraries]


def library_name() -> str:
    """It changes with the source, the architecture and the headers found."""
    sources = [path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]"))]
    key = hashlib.sha256(b"".join(sources) + repr(_options()).encode()).hexdigest()[:16]
    return f"core-{os.uname().machine}-{key}.so"


def compile_into(folder: Path) -> Path:
    library = folder / library_name()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as draft:
        sources = map(str, sorted(SOURCES.glob("*.c")))
        argv = [*shlex.split(find_compiler()), "-o", f"{draft}/core.so", *sources, *_options()]
        environment = {name: os.environ[name] for name in ("CPATH", "LIBRARY_PATH") if name in os.environ}
        built = commands.run(argv, check=False, env=environment | {"TMPDIR": draft})
        if not built.ok:
            raise Failure(f"the benchmark's core did not compile:\n{built.tail()}", install_fix("compiler"))
        with open(f"{draft}/core.so", "rb+") as written:
            written.write(hashlib.sha256(written.read()).digest())
            written.flush()
            os.fsync(written.fileno())
        os.rename(f"{draft}/core.so", library)
    return library


def is_whole(library: Path) -> bool:
    """A library ends in its own checksum, because loading one that is cut short kills the process."""
    content = library.read_bytes() if library.is_file() else b""
    return hashlib.sha256(content[:-32]).digest() == content[-32:]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hostagent")


def library_path() -> Path:
    name = library_name()
    built = (folder / name for folder in (SHIPPED, cache_folder()))
    try:
        return next(filter(is_whole, built), None) or compile_into(cache_folder())
    except OSError as error:
        fix = "Set XDG_CACHE_HOME to a folder that this user may write."
        raise Failure(f"cannot build the benchmark's core in {cache_folder()}: {error.strerror}.", fix) from None
