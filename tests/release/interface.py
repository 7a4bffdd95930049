"""Describes the public interface as lines of text. A later release must have every line too.

At a release, `python -m tests.release.interface FOLDER` writes them down.
"""

import contextlib
import dataclasses
import inspect
import shutil
import sys
import tempfile
from itertools import chain
from pathlib import Path

import numpy as np

import microdeploy
import microdeploy.plugin
from kit.checks import microdeploy as command

FROZEN = Path(__file__).with_name("version_1")
DIGITS = FROZEN / "digits/digits.tflite"
BOARD = "mps2_an386"
# Their keys depend on the kernels and the plan, so the schema of metadata.json freezes them.
_PLANNED = ("place", "chains")
# A session is made by `open_session` alone.
_NOT_CONSTRUCTED = (microdeploy.Session,)

_WRONG_PLUGIN = """
from microdeploy.plugin import Dense, Kernel, Plugin
plugin = Plugin("wrong")
plugin.layers(Dense)(lambda target, layer: Kernel(body="(void)input; memset(output, 1, 10);"))
"""


def frozen_lines(name):
    return set((FROZEN / name).read_text().splitlines())


def python_api():
    """Each public name, base class, member and argument."""
    for module in (microdeploy, microdeploy.plugin):
        for name in module.__all__:
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield path
            if inspect.isclass(value):
                yield from _class_lines(path, value)
            elif callable(value):
                yield from _argument_lines(path, value)


def _class_lines(path, cls):
    public = (Exception, microdeploy.MicrodeployError)
    yield from (f"{path} is a {base.__name__}" for base in public if issubclass(cls, base))
    if hasattr(cls, "exit_status"):
        yield f"{path}.exit_status = {cls.exit_status}"
    if dataclasses.is_dataclass(cls):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(cls))
    if cls not in _NOT_CONSTRUCTED:
        yield from _argument_lines(path, cls)
    for name, member in inspect.getmembers(cls):
        if not name.startswith("_") and not hasattr(Exception, name):
            yield f"{path}.{name}"
            if inspect.isfunction(member):
                yield from _argument_lines(f"{path}.{name}", member)


def _argument_lines(path, function):
    for position, item in enumerate(inspect.signature(function).parameters.values()):
        if item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD):
            yield f"{path}({'*' if item.kind == item.VAR_POSITIONAL else '**'})"
            continue
        if item.kind != item.KEYWORD_ONLY:
            yield f"{path}({item.name}) at {position}"
        if item.kind != item.POSITIONAL_ONLY:
            yield f"{path}({item.name}=)"
        if item.default is not item.empty:
            yield f"{path}({item.name}={item.default!r})"


def results():
    """Each attribute of a result and key of `--json`, with its type. Fills the working folder."""
    shutil.copy(DIGITS, ".")
    shutil.copy(FROZEN / "metadata.json", ".")
    Path("wrong.py").write_text(_WRONG_PLUGIN)
    with np.load(FROZEN / "digits/held_out.npz") as held_out:
        np.savez("two.npz", **{name: values[:2] for name, values in held_out.items()})
    for name, result in chain(_documents(), _objects()):
        yield from _shape_lines(name, result)
    for board in microdeploy.list_boards():
        for name in (board.name, *board.aliases):
            yield from (f"board {name}: {board.cpu}, {platform}" for platform in board.platforms)
    for operator in microdeploy.list_operators():
        yield f"operator {operator.format} {operator.name}"


def _documents():
    runs = [
        ("init digits.tflite --board mps2_an386", 0),
        ("compile", 0),
        ("compile --format mlf -o digits.tar --pool fast=256@.fast --pool slow", 0),
        ("compile absent.tflite", 2),
        ("generate", 0),
        ("build", 0),
        ("flash", 0),
        ("run --input two.npz", 0),
        ("validate --data two.npz --per-layer --plugin wrong.py -o wrong", 1),
        ("profile --clock 80MHz", 0),
        ("report --compare metadata.json", 0),
        ("tune --top 1 --budget 0", 0),
        ("monitor --board host --app standalone --until done --timeout 60", 0),
        ("boards", 0),
        ("ops", 0),
        ("doctor --board host", 0),
    ]
    for line, status in runs:
        name, *arguments = line.split()
        document = command(name, *arguments, "--json", status=status).json
        yield f"{'error' if status == 2 else name} --json", document


def _objects():
    digits = microdeploy.Deployment("digits.tflite", board=BOARD)
    yield "compile()", digits.compile(platform="zephyr", out="module")
    yield "generate()", digits.generate()
    yield "build()", digits.build()
    yield "flash()", digits.flash(dry_run=True)
    yield "run()", digits.run("two.npz")
    with digits.open_session() as session:
        yield "open_session()", session
        yield "Session.run()", session.run({"image": np.zeros((1, 8, 8, 1), np.float32)})
    wrong = {"plugins": ["wrong.py"], "out": "wrong"}
    yield "validate()", digits.validate(data="two.npz", per_layer=True, **wrong)
    yield "profile()", digits.profile()
    yield "report()", digits.report(max_ram=16)
    yield "tune()", digits.tune(top=1, budget=0)
    yield "list_boards()", microdeploy.list_boards()
    yield "list_operators()", microdeploy.list_operators()
    yield "list_tools()", microdeploy.list_tools(board="host")
    try:
        digits.compile(cpu="z80")
    except microdeploy.InputError as error:
        yield "InputError", {"message": error.message, "hint": error.hint}


def _shape_lines(path, value):
    """A value that is absent or empty today may be filled later, so it has no type yet."""
    yield path
    if isinstance(value, dict):
        yield f"{path}: dict"
        # The documents of the API are those of `--json`, so their first level is enough.
        for key, item in value.items():
            is_leaf = key in _PLANNED or path.endswith((".metadata", ".document"))
            yield from _shape_lines(f"{path}[{key}]", None if is_leaf else item)
    elif isinstance(value, list | tuple):
        yield f"{path}: {'list' if isinstance(value, list) else 'tuple'}"
        for item in value:
            yield from _shape_lines(f"{path}[]", item)
    elif kinds := [k for k in (bool, int, float, str, Path, np.ndarray) if isinstance(value, k)]:
        yield f"{path}: {kinds[0].__name__}"
    elif value is not None:
        properties = inspect.getmembers(type(value), lambda member: isinstance(member, property))
        for name in (*vars(value), *dict(properties)):
            # pydantic's own members start with `model_`.
            if not name.startswith(("_", "model_")):
                yield from _shape_lines(f"{path}.{name}", getattr(value, name))


def _write(folder):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, lines in (("python_api.txt", python_api()), ("results.txt", results())):
            (folder / name).write_text("".join(f"{line}\n" for line in sorted(set(lines))))


if __name__ == "__main__":
    _write(Path(sys.argv[1]).resolve())
