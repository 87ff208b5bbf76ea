"""The part of hostagent that a startup script carries: only the modules in use, the same bytes each time.

Compression alone does not fit the clouds' limits. A script that carries hostagent would have about 300 kB of GCE's
262 kB, and one that fetches a signed bundle over 20 kB of EC2's 16 kB. So the text is stripped first.
"""

import ast
import bz2
import io
import json
import posixpath
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from hostagent import _MODULES

Sources = Mapping[str, bytes]


def needed(roots: Iterable[str], sources: Sources) -> set[str]:
    """The files that `roots` import, at the top or inside a function, and so on."""
    found: set[str] = set()
    waiting = list(roots)
    while waiting:
        name = waiting.pop()
        if name in sources and name not in found:
            found.add(name)
            waiting.append(f"{posixpath.dirname(name.removesuffix('/__init__.py'))}/__init__.py")
            for module in _imports(name, sources[name]):
                waiting += [f"{module}.py", f"{module}/__init__.py"]
                if (
                    module.startswith("roles/") and f"{module}.py" not in sources
                ):  # a user's role finds the built-in ones beside it
                    waiting.append(f"hostagent/{module}.py")
    return found


@cache
def _imports(name: str, source: bytes) -> list[str]:
    modules, type_only = [], set()
    for node in ast.walk(ast.parse(source, name)):
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            type_only.update(node.body)
        elif node in type_only:
            continue
        elif isinstance(node, ast.Import):
            modules += [alias.name.replace(".", "/") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = name.split("/")[: -node.level] if node.level else []
            module = "/".join([*package, *(node.module.split(".") if node.module else [])])
            modules += [module, *(f"{module}/{alias.name}" for alias in node.names)]
            lazy = (_MODULES[alias.name] for alias in node.names if module == "hostagent" and alias.name in _MODULES)
            modules += [f"hostagent{each}".replace(".", "/") for each in lazy]
    return modules


def stripped(source: bytes) -> bytes:
    """Without comments, docstrings and functions' annotations. Line numbers stay, for error messages.

    It cuts the text, since `ast.unparse` may write what an older Python on the host cannot read.
    """
    lines = source.splitlines(keepends=True)
    for token in tokenize.tokenize(io.BytesIO(source).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1].decode()[:column].rstrip().encode() + b"\n"
    for node, replacement in sorted(_needless(ast.parse(b"".join(lines))), key=_position, reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or 0) - 1
        joined = lines[first][: node.col_offset] + replacement + lines[last][node.end_col_offset :]
        lines[first : last + 1] = [joined, *[b"\n"] * (last - first)]
    return b"".join(lines)


def _position(cut: tuple[ast.expr | ast.stmt, bytes]) -> tuple[int, int]:
    return cut[0].lineno, cut[0].col_offset


def _needless(tree: ast.AST) -> Iterator[tuple[ast.expr | ast.stmt, bytes]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str):
            yield node, b'""'
        elif isinstance(node, ast.arg) and node.annotation:
            yield node.annotation, b"0"
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.returns:
            yield node.returns, b"0"


def without_unused(sources: Sources, called: Iterable[str]) -> dict[str, bytes]:
    """Less each definition and import that nothing names, unless it is `called` from outside. Line numbers change."""
    trees = {name: ast.parse(source) for name, source in sources.items()}
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    read = (node for node in nodes if not isinstance(getattr(node, "ctx", None), ast.Store))
    used = {*called, *(getattr(node, key, None) for node in read for key in ("id", "attr"))}
    used |= {alias.name for node in nodes if isinstance(node, ast.ImportFrom) and node.level for alias in node.names}
    left = {}
    for name, tree in trees.items():
        lines = sources[name].splitlines(keepends=True)
        for body in tree.body, *(node.body for node in tree.body if isinstance(node, ast.ClassDef)):
            for node in [node for node in body if not _is_needed(node, used)][: len(body) - (body is not tree.body)]:
                first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1
                lines[first : node.end_lineno] = [b""] * ((node.end_lineno or 0) - first)
        left[name] = b"".join(line for line in lines if line.strip())
    return left if left == sources else without_unused(left, called)


def _is_needed(node: ast.stmt, used: set[str | None]) -> bool:
    match node:
        case ast.FunctionDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
            return name in used or name.startswith("__")
        case ast.ImportFrom(level=0):
            return any(alias.name in used for alias in node.names)
    return not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def pack(files: Sources) -> bytes:
    """bzip2, which beats xz on this text, of a line of JSON that gives each file's size, and then the files."""
    names = sorted(files)
    index = json.dumps({name: len(files[name]) for name in names}).encode()
    return bz2.compress(b"".join([index, b"\n", *(files[name] for name in names)]))
