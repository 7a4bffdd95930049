"""Every failure that a user can cause, and the exit status that it maps to."""

import difflib
from collections.abc import Iterable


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


class ToolError(MicrodeployError):
    """A compiler, emulator or reference failed or is missing."""


class DeviceError(MicrodeployError):
    """The device failed or stopped answering."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A "did you mean" sentence with a trailing space, or nothing if no choice is close."""
    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f"Did you mean '{close[0]}'? " if close else ""
