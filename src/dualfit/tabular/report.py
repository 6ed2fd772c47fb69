"""The type of what the commands report."""

from typing import Any, TypeAlias

#: Plain data under the names that `--json` prints. A saved `TableModel` keeps one.
Report: TypeAlias = dict[str, Any]
