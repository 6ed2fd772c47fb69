"""Run a program with scikit-learn patched: `python -m dualfit.patch script.py [arguments]`."""

import os
import runpy
import sys

from dualfit.interop.patching import patch_sklearn

USAGE = """\
usage: python -m dualfit.patch script.py [arguments]
       python -m dualfit.patch -m module [arguments]

Run a program, with dualfit's estimators in place of scikit-learn's."""


def main(arguments: list[str]) -> None:
    """Run the program as `python` would. All that follows its name is its own."""
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    is_module = arguments[:1] == ["-m"]
    command = arguments[1:] if is_module else arguments
    if not command or command[0].startswith("-"):
        sys.exit(USAGE)
    program = command[0]
    if not (is_module or os.path.exists(program)):
        sys.exit(f"error: there is no file {program!r}.")
    if not (is_module or sys.flags.safe_path):
        sys.path[0] = os.path.dirname(os.path.realpath(program))
    patch_sklearn()
    sys.argv = command
    if is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
