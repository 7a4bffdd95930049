"""Tells whoever listens what is taking time. The command line shows it; a library stays quiet."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Update = Callable[[str], None]
_log = logging.getLogger(__name__)


@contextmanager
def _logged(description: str) -> Iterator[Update]:
    _log.info(description)
    yield _log.debug


_display: Callable[[str], AbstractContextManager[Update]] = _logged


def show_with(display: Callable[[str], AbstractContextManager[Update]]) -> None:
    global _display
    _display = display


def working_on(description: str) -> AbstractContextManager[Update]:
    """A stretch of work. The value of the context replaces its description."""
    return _display(description)
