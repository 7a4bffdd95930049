"""Outside runtimes that say what the right answer is. None of this is our own arithmetic."""

from microdeploy.validate.references.referee import RUNTIMES, Referee
from microdeploy.validate.references.runtime import Expected, Job

__all__ = ["RUNTIMES", "Expected", "Job", "Referee", "expected_outputs"]


def expected_outputs(job: Job) -> Expected:
    with Referee() as referee:
        return referee.expected(job)
