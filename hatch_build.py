"""Compile the solvers when a wheel is built, so that its first fit need not."""

import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompiledCodeHook(BuildHookInterface):
    """Adds `dualfit/compiled`, which ties the wheel to this platform and this Python."""

    _folder: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # its source may change at any time
            return
        sys.path.insert(0, str(Path(self.root, "src")))
        from joblib import cpu_count

        from dualfit.runtime import precompile, processor

        if not processor.platform_levels():
            return
        self._folder = tempfile.TemporaryDirectory()
        precompile.build(Path(self._folder.name), cpu_count())
        build_data["force_include"][self._folder.name] = "dualfit/compiled"
        build_data["pure_python"] = False
        build_data["infer_tag"] = True

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._folder is not None:
            self._folder.cleanup()
