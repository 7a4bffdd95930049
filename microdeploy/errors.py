"""Every failure that a user can cause, and the exit status that it maps to."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class MicrodeployError(Exception):
    """A failure with a cause and, where there is one, a next step."""

    exit_status = 3

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message}\n{hint}" if hint else message)
        self.message = message
        self.hint = hint


class CheckError(MicrodeployError):
    """Results differ, or the model does not fit a board or a budget."""

    exit_status = 1


class InputError(MicrodeployError):
    """The model, data, configuration or usage is wrong."""

    exit_status = 2


class DamagedModelError(InputError):
    """The model contradicts its own format. `finding` is a phrase, to follow the file's name."""

    def __init__(self, finding: str, hint: str = "") -> None:
        super().__init__(f"{finding}.", hint or "The file is damaged. Copy or export it again.")


class RefusedOperatorsError(InputError):
    """`operators` has the subgraph and the index of each one that cannot be compiled."""

    def __init__(self, message: str, hint: str, operators: Iterable[tuple[int, int]]) -> None:
        super().__init__(message, hint)
        self.operators = frozenset(operators)


class ToolError(MicrodeployError):
    """A compiler, emulator or reference failed or is missing."""


class DeviceError(MicrodeployError):
    """The device failed or stopped answering."""


@contextmanager
def concerning(path: object) -> Iterator[None]:
    """Puts a file's name before what is found wrong with its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error.message}", error.hint) from error


@contextmanager
def reading(path: object, *damage: type[Exception]) -> Iterator[None]:
    """`damage` is what a library raises for a file that it cannot make sense of."""
    unreadable: tuple[type[Exception], ...] = (OSError, *damage)
    try:
        yield
    except unreadable as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise InputError(f"Cannot read {path}: {reason}.") from error


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A "did you mean" sentence with a trailing space, or nothing if no choice is close."""
    spellings = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), list(spellings), n=1)
    return f"Did you mean '{spellings[close[0]]}'? " if close else ""
