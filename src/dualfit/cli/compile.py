"""The command `dualfit compile`."""

from dualfit.cli.terminal import tell


def compile_code() -> None:
    """Compile now whatever code did not come with dualfit, so that no fit has to."""
    from dualfit.runtime import precompile
    from dualfit.runtime.threads import thread_count

    folder = precompile.fill_cache(thread_count())
    tell(f"All the usual code is ready. What was not shipped is kept in {folder}")
