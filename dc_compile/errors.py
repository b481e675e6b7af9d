"""The errors and the warnings that the library raises."""


class CompileError(RuntimeError):
    """Compilation needs something that is missing, or `fallback="error"` forbade a fallback."""


class CompileWarning(UserWarning):
    """Part of the work takes a slower path. `compile_status.reasons` keeps the text."""


class DataWarning(UserWarning):
    """Rows were left out, or something about a file had to be guessed."""


class Unsupported(Exception):
    """A fast path cannot reproduce stock. Internal: the runtime turns it into a fallback."""


class BadRow(ValueError):
    """One row of some data is unusable. Internal: whoever knows the row's id rewords it."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(f"Row {position} {problem}")
        self.position = position
        self.problem = problem
