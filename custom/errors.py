"""The error that stands for a user's mistake, which commands print without a traceback."""

import difflib
import errno
from collections.abc import Iterator
from contextlib import contextmanager

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class InputError(ValueError):
    """Files, rows or settings are wrong. Each of its `problems` names one, and the mend."""

    def __init__(self, *problems: str) -> None:
        self.problems = list(dict.fromkeys(problems))
        super().__init__(*self.problems)

    def __str__(self) -> str:
        """A line a problem, and a last line that stands alone."""
        if len(self.problems) < 2:
            return "".join(self.problems)
        last = f"{len(self.problems)} problems, listed above. The first: {self.problems[0]}"
        return "\n".join([*(f"- {problem}" for problem in self.problems), last])


def root_cause(error: BaseException) -> BaseException:
    """The mistake behind an error that MONAI has wrapped: the outermost `InputError`, else the innermost cause."""
    while not isinstance(error, InputError) and error.__cause__ is not None:
        error = error.__cause__
    return error


@contextmanager
def noting_failure(subject: str, errors: dict[str, str]) -> Iterator[None]:
    """Put the reason for a subject's failure into `errors`, so that the others go on. A full disk stops them all."""
    try:
        yield
    except Exception as error:
        cause = root_cause(error)
        if isinstance(cause, OSError) and cause.errno in DISK_FULL:
            raise
        reason = str(cause) if isinstance(cause, InputError) else f"{type(cause).__name__}: {cause}"
        errors[subject] = " ".join(reason.split())


def unknown_setting(name: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"The settings are {', '.join(known)}."
    return f"There is no setting {name!r}. {hint}"


def failure(message: str) -> SystemExit:
    """Ends a command, with `error:` in front of the last line."""
    *listed, last = message.splitlines()
    return SystemExit("\n".join([*listed, f"error: {last}"]))
