"""For a converter that fails in a way that nobody foresaw."""

import logging
import traceback

_log = logging.getLogger(__name__)

UNEXPLAINED = "this form of it is not supported (-v shows where it failed)"


def log_failure(error: Exception) -> None:
    """A library's own words are for -v alone."""
    _log.debug("%s", "".join(traceback.format_exception(error)))
