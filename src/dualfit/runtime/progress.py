"""The progress bar on standard error. It names its stage, and on a terminal vanishes when done.

A command opens one bar for all its stages, and the fits within it show their progress there.
"""

import contextlib
from collections.abc import Iterator

BAR_COLUMNS = 14  # which leaves room in 80 for the stage, the times and a figure
TEXT_COLUMNS = 78  # of the whole line: in the last column, some terminals would wrap it


class Bar:
    def __init__(self, stage: str) -> None:
        from rich import console, progress

        screen = console.Console(stderr=True)
        screen.width = min(screen.width, TEXT_COLUMNS)
        self._progress = progress.Progress(
            progress.TextColumn("{task.fields[stage]}", markup=False),
            progress.BarColumn(BAR_COLUMNS),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[left]}"),
            progress.TextColumn("{task.description}", markup=False),
            console=screen,
            transient=screen.is_terminal,  # a log keeps the last line
            redirect_stdout=False,
        )
        self._time_left = progress.TimeRemainingColumn()
        self._progress.add_task("", total=None, stage=stage, left="")
        self._progress.start()

    def begin(self, stage: str) -> None:
        """Start afresh, with no known share."""
        for old in self._progress.tasks:
            self._progress.remove_task(old.id)
        self._progress.add_task("", total=None, stage=stage, left="")

    def show(self, share: float | None, text: str) -> None:
        for task in self._progress.tasks:
            total = None if share is None else 1
            self._progress.update(task.id, total=total, completed=share, description=text)
            left = f"elapsed, {self._time_left.render(task)} left," if task.speed else ""
            self._progress.update(task.id, left=left)

    def close(self) -> None:
        self._progress.stop()


_shared: list[Bar] = []  # the bar of the running command, if it has one


@contextlib.contextmanager
def command_bar(stage: str, is_shown: bool) -> Iterator[None]:
    if not is_shown:
        yield
        return
    with contextlib.closing(Bar(stage)) as bar:
        _shared.append(bar)
        try:
            yield
        finally:
            _shared.clear()


def bar_for(stage: str) -> contextlib.AbstractContextManager[Bar]:
    """Return the command's bar, whose stage the command names, or else a new one."""
    return contextlib.nullcontext(_shared[0]) if _shared else contextlib.closing(Bar(stage))


def begin(stage: str) -> None:
    for bar in _shared:
        bar.begin(stage)


def note(text: str) -> None:
    """Say how far a stage of unknown length has come."""
    for bar in _shared:
        bar.show(None, text)
