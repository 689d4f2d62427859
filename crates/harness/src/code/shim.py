"""Calls users' Python functions: one JSON line in, one JSON line out. Every import here delays every call.

The first request is on stdin. If it names a socket, the rest come from there.
"""

import sys

if sys.path[:1] == [""]:
    del sys.path[0]

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Module = type(sys)
TAKES_ANY_KEYWORD = 0x08
packages: "dict[str, str]" = {}
loops: "list[Any]" = []


def as_path(text: str) -> "Any":
    import pathlib

    return pathlib.Path(text)


class Folder(str):
    """A string that also works as a Path."""

    def __truediv__(self, name: str) -> "Any":
        return as_path(str(self)) / name

    def __getattr__(self, name: str) -> "Any":
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(as_path(str(self)), name)

    def __eq__(self, other: object) -> bool:
        return str(self) == (os.fspath(other) if isinstance(other, os.PathLike) else other)

    __hash__ = str.__hash__


class Record(dict):  # type: ignore[type-arg]
    """A dict whose keys are also attributes."""

    def __getattr__(self, name: str) -> "Any":
        if name not in self:
            raise AttributeError(name)
        return self[name]


def argument(tagged: "dict[str, Any]") -> "Any":
    [(kind, value)] = tagged.items()
    return Folder(value) if kind == "folder" else Record(value) if kind == "record" else value


def load(root: str, path: str) -> "Any":
    """Runs the file once, as part of a package, so that both relative and plain imports find its neighbours."""
    folder = os.path.dirname(path)
    if "." in os.path.relpath(folder, root):
        root = folder
    package = packages.setdefault(root, f"_harness{len(packages)}")
    if package not in sys.modules:
        sys.modules[package] = Module(package)
        sys.modules[package].__path__ = [root]
    stem = os.path.basename(path)[:-3].replace(".", "_")
    name = ".".join([package, *filter(None, folder[len(root) :].split(os.sep)), stem])
    if name not in sys.modules:
        sys.path += [place for place in dict.fromkeys([folder, root]) if place not in sys.path]
        module = sys.modules[name] = Module(name)
        module.__file__, module.__package__ = path, name.rpartition(".")[0]
        try:
            with open(path, "rb") as source:
                exec(compile(source.read(), path, "exec"), vars(module))  # noqa: S102
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def takes(function: "Any", name: str) -> bool:
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    if code is None:
        return False
    return (
        bool(code.co_flags & TAKES_ANY_KEYWORD) or name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    )


def call(request: "dict[str, Any]") -> "Any":
    function = getattr(load(request["root"], request["file"]), request["function"], None)
    if not callable(function):
        raise LookupError(f"{os.path.basename(request['file'])} has no function {request['function']}")  # noqa: TRY004
    if request["load_only"]:
        return None
    if request["cwd"]:
        os.chdir(request["cwd"])
    offered = {name: argument(value) for name, value in request["offered"] if takes(function, name)}
    result = function(*map(argument, request["args"]), **request["keywords"], **offered)
    if hasattr(type(result), "__await__"):
        import asyncio

        loops[:] = loops or [asyncio.new_event_loop()]
        return loops[0].run_until_complete(result)
    return result


def plain(value: "Any") -> "Any":
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "__dict__") and not callable(value):
        return vars(value)
    raise TypeError(f"the result holds a {type(value).__name__}, which is not JSON")


def failure(error: BaseException, root: str) -> "dict[str, Any]":
    """Names the last line of the user's own that was run."""
    places: list[tuple[Any, Any]] = []
    trace = error.__traceback__
    while trace:
        places.append((trace.tb_frame.f_code.co_filename, trace.tb_lineno))
        trace = trace.tb_next
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    own = [(file[len(root) + 1 :], line) for file, line in places if file.startswith(root + os.sep)]
    path, line = own[-1] if own else ("", None)
    return {"path": path, "line": line, "problem": f"{type(error).__name__}: {error}"[:2000]}


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    request = json.loads(sys.stdin.buffer.read())
    more = None
    if request["socket"]:
        import _socket

        link, cwd = _socket.socket(_socket.AF_UNIX), os.open(".", os.O_RDONLY)
        # An address is short, so the socket is named from its own folder.
        os.chdir(os.path.dirname(request["socket"]))
        link.connect(os.path.basename(request["socket"]))
        os.fchdir(cwd)
        more = os.fdopen(link.detach(), "rb")
    while request:
        try:
            reply = json.dumps({"Ok": call(request)}, allow_nan=False, default=plain, ensure_ascii=False)
        except BaseException as error:  # noqa: BLE001
            reply = json.dumps({"Err": failure(error, request["root"])}, ensure_ascii=False)
        replies.write(reply.encode(errors="replace") + b"\n")
        replies.flush()
        request = more and json.loads(more.readline() or "null")
    sys.stderr.flush()


main()
