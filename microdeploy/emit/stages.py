"""The stages of a run that can stop and go on: a streamed one, or a stepwise one."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from microdeploy.emit.chain_table import ChainTable
from microdeploy.emit.entry import Entry
from microdeploy.memory.plan import Action, Chain, Pause, Plan, Rows
from microdeploy.memory.streaming import is_receiver
from microdeploy.program import Call, Control
from microdeploy.resources import render


@dataclass
class Stage:
    """A case of `md_advance`. They count from 1, since 0 is for no run at all."""

    number: int
    statements: list[str] = field(default_factory=list)
    # The run goes on at `following`, or at `otherwise` if there is a condition and it is false.
    following: int = 0
    condition: str = ""
    otherwise: int = 0
    # What `md_advance` returns after it. Empty if it goes straight on.
    result: str = ""


class Stages:
    def __init__(self, plan: Plan, entry: Entry) -> None:
        self._entry, self._is_stepwise = entry, plan.steps is not None
        self._states = {buffer.name for buffer in plan.program.buffers if buffer.initial}
        self.all = [Stage(1)]
        # After this stage, a run may have changed the model's state. None if it has none.
        self.last_harmless: int | None = None
        # For each open bracket: its kind, the stage before it, and those that jump to its end.
        self._brackets: list[tuple[str, Stage, list[Stage]]] = []
        for action in plan.schedule:
            self._add(action)
        self.all[-1].following, self.all[-1].result = len(self.all) + 1, "0"

    def _add(self, action: Action) -> None:
        if isinstance(action, Control):
            self._jump(action)
        elif isinstance(action, Pause):
            self._close("MD_WORK_REMAINS")
        elif isinstance(action, Chain):
            self._chain(action)
        else:
            self.all[-1].statements.append(self._entry.statement(action, []))
            if is_receiver(action):
                self._close("MD_NEEDS_ROWS")
            elif isinstance(action, Call) and self._is_first_harm([action]):
                self._harms_after(self.all[-1])

    def _is_first_harm(self, calls: Iterable[Call]) -> bool:
        written = (operand.storage for call in calls for operand in call.outputs)
        return self.last_harmless is None and not self._states.isdisjoint(written)

    def _harms_after(self, stage: Stage) -> None:
        """A loop comes back to earlier stages, so all of the outermost bracket counts."""
        self.last_harmless = (self._brackets[0][1] if self._brackets else stage).number

    def _chain(self, chain: Chain) -> None:
        """One that returns on its way is a stage of its own, which is entered again and again."""
        resumes = any(
            isinstance(turn, Pause) or (isinstance(turn, Rows) and is_receiver(turn.call))
            for turn in chain.actions
        )
        if self._is_first_harm(chain.calls):
            self._harms_after(self._close())
        elif resumes and self.all[-1].statements:
            self._close()
        values = {"chain": chain, "table": ChainTable(chain), "entry": self._entry}
        text = render("library/chain.c.j2", **values, resumes=resumes)
        self.all[-1].statements.append(text.rstrip())

    def _jump(self, control: Control) -> None:
        stage = self._close("MD_WORK_REMAINS" * self._is_stepwise)
        if control.condition:
            stage.condition = self._entry.condition(control.condition)
        if control.nesting > 0:
            self._brackets.append((control.kind, stage, [stage] * (control.kind == "if")))
        elif control.kind == "exit_unless":
            next(item for item in reversed(self._brackets) if item[0] == "loop")[2].append(stage)
        else:
            kind, opening, leaving = self._brackets[-1]
            for other in leaving:
                setattr(other, "otherwise" if other.condition else "following", stage.number + 1)
            leaving[:] = [stage]
            if control.kind == "end":
                self._brackets.pop()
                stage.following = (opening if kind == "loop" else stage).number + 1

    def _close(self, result: str = "") -> Stage:
        stage = self.all[-1]
        stage.following, stage.result = stage.number + 1, result
        self.all.append(Stage(stage.number + 1))
        return stage
