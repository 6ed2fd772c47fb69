"""Gather the commands, and turn every failure into one message and an exit status."""

import io
import os
import signal
import sys
import warnings
from typing import Annotated, Any

import typer

from dualfit.cli import fit, inspect, predict, svm_predict, svm_scale, svm_train
from dualfit.cli.compile import compile_code
from dualfit.cli.terminal import say, tell

FAILED = 1
INTERRUPTED = 130  # as a shell reports SIGINT
PIPE_CLOSED = 141  # as a shell reports SIGPIPE
#: Click's class, which some releases of Typer import and others have a copy of.
UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help starts several times sooner
)
app.command()(fit.fit)
app.command()(predict.predict)
app.command()(inspect.inspect)
app.command()(svm_scale.svm_scale)
# LIBSVM's flags, such as -w-1 and -h, follow no parser's conventions.
_UNPARSED = {"ignore_unknown_options": True, "allow_extra_args": True}
app.command(context_settings=_UNPARSED, options_metavar=svm_train.USAGE)(svm_train.svm_train)
app.command()(svm_predict.svm_predict)
app.command("compile")(compile_code)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        say(f"dualfit {version('dualfit')}")
        raise typer.Exit


@app.callback()
def _dualfit(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Fit least squares, ridge, LASSO and support vector machines, with a certificate."""


def _cause(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror.lower()}."
    return " ".join(str(error).splitlines()) or type(error).__name__


def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}", error=True)
        warnings.simplefilter("once", UserWarning)
        try:
            return int(app(arguments, prog_name="dualfit", standalone_mode=False) or 0)
        except UsageError as error:  # as Typer would show it, but wrapped
            usage = io.StringIO()
            error.show(usage)
            tell(*usage.getvalue().splitlines(), error=True)
            return int(error.exit_code)
        except SystemExit as ending:
            return int(ending.code or 0)
        except KeyboardInterrupt:
            return INTERRUPTED
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return PIPE_CLOSED
        except (ValueError, OSError, MemoryError, ImportError) as error:
            tell(f"error: {_cause(error)}", error=True)
            return FAILED
        except typer.Abort as error:  # its name for an EOFError
            tell(f"error: {_cause(error.__cause__ or error)}", error=True)
            return FAILED


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are removed
    if (status := run(sys.argv[1:])) == INTERRUPTED:
        os._exit(status)  # an orderly exit would wait for a factorisation that nobody wants
    sys.exit(status)
