"""Find the kinds of a seam. A kind is one class in one file, and takes its name from the file."""

import ast
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Generic, TypeVar

from .errors import Failure, explain, nearest
from .paths import PACKAGE

T = TypeVar("T")
# The user's folders beside a configuration, and the class that each one's kinds have.
FOLDERS = {f"{base.lower()}s": base for base in ("Check", "Worker", "Probe", "Link", "Cloud", "Store")}
FOLDERS["remedies"] = "Remedy"
# Inside the package, so that every copy of hostagent on a host carries them.
IN_BUNDLE = "hostagent/extensions"
_roots = [PACKAGE.parent / IN_BUNDLE]


def use_extensions(beside: Path) -> dict[str, Path]:
    """Add the user's kinds from the folders beside a configuration file. Gives their files, by names in a bundle."""
    _roots[:] = [root := beside.absolute().parent, PACKAGE.parent / IN_BUNDLE]
    folders = [root / name for name in FOLDERS if _users_names(root / name)]
    files = (path for folder in folders for path in folder.rglob("[!.]*.py") if os.access(path, os.R_OK))
    return {f"{IN_BUNDLE}/{path.relative_to(root)}": path for path in files}


def also_use_extensions(root: Path) -> None:
    """Add the kinds of another copy of hostagent. Those that are known already win."""
    if root not in _roots:
        _roots.append(root)


def names_in(folder: Path) -> list[str]:
    return [path.stem for path in folder.glob("[!_.]*.py")]


def _users_names(folder: Path) -> list[str]:
    return [name for name in names_in(folder) if _is_a_kind(folder / f"{name}.py", FOLDERS[folder.name])]


def _is_a_kind(path: Path, base: str) -> bool:
    """Whether it takes the seam's class from hostagent. The folder may be another tool's, whose files must not run."""
    try:
        source = path.read_bytes()
        nodes = ast.parse(source).body if b"hostagent" in source else []
    except (OSError, ValueError):
        return False
    except SyntaxError:  # loading it says where
        return bool(re.search(rf"(?m)^from hostagent import .*{base}".encode(), source))
    imports = (node for node in nodes if isinstance(node, ast.ImportFrom) and node.module == "hostagent")
    named = [f"hostagent.{alias.name}" for node in imports for alias in node.names]
    named += [ast.unparse(parent) for node in nodes if isinstance(node, ast.ClassDef) for parent in node.bases]
    return any(re.fullmatch(rf"hostagent\.\w*{base}", name) for name in named)


class _Fallback(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives a built-in module where the user's package has none of that name. It keeps its own neighbours."""

    def __init__(self, package: str, built_in: str) -> None:
        self._package, self._built_in = package, built_in

    def find_spec(self, name: str, *_: object, **__: object) -> importlib.machinery.ModuleSpec | None:
        package, _dot, module = name.rpartition(".")
        if package == self._package and importlib.util.find_spec(f"{self._built_in}.{module}"):
            return importlib.machinery.ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"{self._built_in}.{module.__name__.split('.')[-1]}")


def package_of(folders: Sequence[Path], fallback: str = "") -> str:
    """A package in which `from .file import File` looks in each of the folders, and then in the package `fallback`."""
    name = f"_hostagent_{folders[0].name}_{abs(hash(tuple(folder.resolve() for folder in folders)))}"
    if name not in sys.modules:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = list(map(str, folders))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        if fallback:
            sys.meta_path.append(_Fallback(name, fallback))
    return name


def snake_case(kind: type) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", kind.__name__).lower()


def _plural(noun: str) -> str:
    return "remedies" if noun == "remedy" else f"{noun}s"


def class_in(package: str, name: str, base: type[T]) -> type[T]:
    noun = base.__name__.lower()
    try:
        module = importlib.import_module(f"{package}.{name}")
    except (Exception, SystemExit) as error:
        fix = f"Mend it. A {noun} can import the standard library, jinja2, hostagent and the files beside it."
        raise Failure(f"{_plural(noun)}/{name}.py cannot be loaded: {explain(error)}.", fix) from None
    classes = (value for value in vars(module).values() if isinstance(value, type) and issubclass(value, base))
    defined = [each for each in classes if each.__module__ == module.__name__]
    found = [each for each in defined if snake_case(each) == name] or defined
    if len(found) != 1:
        fix = f"Define one subclass of {base.__name__}, named after the file."
        raise Failure(f"{_plural(noun)}/{name}.py defines {len(found)} {_plural(noun)}.", fix)
    return found[0]


class Registry(Generic[T]):
    """The files beside `base`'s own, and the user's. The user's win, so that a new built-in kind breaks nothing."""

    def __init__(self, base: type[T]) -> None:
        self._base, self._noun = base, base.__name__.lower()
        self._built_in = PACKAGE.parent.joinpath(*base.__module__.split("."))

    def _packages(self) -> dict[str, str]:
        found = dict.fromkeys(names_in(self._built_in), self._base.__module__)
        for folder in (root / _plural(self._noun) for root in reversed(_roots)):
            found |= {name: package_of([folder]) for name in _users_names(folder)}
        return dict(sorted(found.items()))

    def names(self) -> list[str]:
        return list(self._packages())

    def users_names(self) -> list[str]:
        return [name for name, package in self._packages().items() if package != self._base.__module__]

    def known(self, name: str) -> str:
        """The name, without loading its file."""
        if name not in (names := self.names()):
            folder, base = _plural(self._noun), self._base.__name__
            own = f"Your own go in {folder}/ beside hostagent.toml, and import {base} from hostagent."
            raise Failure(f"there is no {self._noun} `{name}`.", f"{nearest(name, names)} {own}")
        return name

    def named(self, name: str) -> type[T]:
        return class_in(self._packages()[self.known(name)], name, self._base)

    def all(self) -> list[type[T]]:
        return [class_in(package, name, self._base) for name, package in self._packages().items()]


def name_of(kind: type) -> str:
    return kind.__module__.rpartition(".")[2]
