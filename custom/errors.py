"""The error that stands for a user's mistake, which commands print without a traceback."""

from collections.abc import Sequence


class InputError(ValueError):
    """A file, row or setting is wrong. The message names it and the mend; its last line stands alone."""

    @classmethod
    def listing(cls, problems: Sequence[str]) -> "InputError":
        """One error for many problems: a line each, and a last line that repeats the first."""
        problems = list(dict.fromkeys(problems))
        if len(problems) == 1:
            return cls(problems[0])
        lines = [f"- {problem}" for problem in problems]
        return cls("\n".join([*lines, f"{len(problems)} problems, listed above. The first: {problems[0]}"]))


def root_cause(error: BaseException) -> BaseException:
    """The mistake behind an error that MONAI has wrapped: the outermost `InputError`, else the innermost cause."""
    while not isinstance(error, InputError) and error.__cause__ is not None:
        error = error.__cause__
    return error
