"""Makes `validate` cheaper for the many tests that only use it as their judge."""

from functools import partial

from microdeploy.validate import own_samples
from microdeploy.validate.references import referee
from microdeploy.validate.references.child import Child, RefusedError
from microdeploy.validate.search import Search


class SharedChild(Child):
    """Outlives each command, which saves starting Python and importing the references."""

    def call(self, function, seconds):
        try:
            return super().call(function, seconds)
        except RefusedError:
            raise
        except BaseException:
            # The answer to an interrupted call would reach the next one.
            self.end()
            raise

    def close(self):
        pass

    def end(self):
        super().close()


def share_child(monkeypatch, child):
    monkeypatch.setattr(referee, "Child", lambda: child)


def search_briefly(monkeypatch):
    monkeypatch.setattr(own_samples, "Search", partial(Search, most_generations=1))
