"""The pytest plug-in: fixtures that give a running device for a model, on each of several boards.

pytest loads this in every run, so it stands outside the package and imports none of it until used.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from microdeploy import Deployment, Session

_BOARDS_HELP = "Repeat each test that uses a microdeploy fixture on these boards."
_REQUIRE_HELP = "Fail, and do not skip, when a board's compiler or emulator is missing."


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("microdeploy")
    group.addoption(
        "--microdeploy-board", action="append", metavar="BOARD[,BOARD]", help=_BOARDS_HELP
    )
    group.addoption("--microdeploy-require-tools", action="store_true", help=_REQUIRE_HELP)
    parser.addini("microdeploy_boards", _BOARDS_HELP, type="args")
    parser.addini("microdeploy_require_tools", _REQUIRE_HELP, type="bool", default=False)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "microdeploy_board" not in metafunc.fixturenames or _chooses_its_boards(metafunc):
        return
    config = metafunc.config
    lists = config.getoption("microdeploy_board") or config.getini("microdeploy_boards")
    names = (name.strip() for text in lists for name in text.split(","))
    if boards := list(dict.fromkeys(filter(None, names))):
        metafunc.parametrize("microdeploy_board", boards)


def _chooses_its_boards(metafunc: pytest.Metafunc) -> bool:
    for mark in metafunc.definition.iter_markers("parametrize"):
        names = mark.args[0] if mark.args else mark.kwargs["argnames"]
        names = names.split(",") if isinstance(names, str) else names
        if "microdeploy_board" in (name.strip() for name in names):
            return True
    return False


@pytest.fixture
def microdeploy_board() -> str | None:
    """Each board of --microdeploy-board in turn. None leaves the board to microdeploy.toml."""
    return None


@pytest.fixture
def microdeploy_deployment(
    microdeploy_board: str | None,
    pytestconfig: pytest.Config,
    tmp_path_factory: pytest.TempPathFactory,
) -> Callable[..., Deployment]:
    """Takes the arguments of `microdeploy.Deployment`, and gives one for the test's board."""
    from microdeploy.api.cached import CachedDeployment

    key = "microdeploy_require_tools"
    is_required = pytestconfig.getoption(key) or pytestconfig.getini(key)

    def on_missing_tools(problems: str) -> None:
        __tracebackhide__ = True
        if is_required:
            pytest.fail(problems, pytrace=False)
        pytest.skip(problems)

    def deployment(model: Any = None, **options: Any) -> Deployment:
        cache = _cache_folder(pytestconfig, tmp_path_factory)
        options.setdefault("board", microdeploy_board)
        return CachedDeployment(model, cache, on_missing_tools, options)

    return deployment


@pytest.fixture
def microdeploy_device(
    microdeploy_deployment: Callable[..., Deployment],
) -> Iterator[Callable[..., Session]]:
    """Takes the arguments of `microdeploy.Deployment`, and gives a session until the test ends."""
    with ExitStack() as sessions:

        def device(model: Any = None, **options: Any) -> Session:
            return sessions.enter_context(microdeploy_deployment(model, **options).open_session())

        yield device


def _cache_folder(config: pytest.Config, temporary: pytest.TempPathFactory) -> Path:
    """The same for all of pytest-xdist's workers."""
    if cache := getattr(config, "cache", None):
        return Path(cache.mkdir("microdeploy"))
    own = temporary.getbasetemp()
    return (own.parent if hasattr(config, "workerinput") else own) / "microdeploy"
