"""How a command talks: results on stdout, progress and errors on stderr, and an exit code."""

import json
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from keelwright.cli.options import Format
from keelwright.cli.progress import Progress
from keelwright.errors import ClusterFileError, InputError, KeelwrightError
from keelwright.model.reports.json_form import as_json
from keelwright.model.reports.terminal import printable

if TYPE_CHECKING:
    from keelwright.model.reports.results import PlanReport

T = TypeVar("T")
INTERRUPTED = 130


class Console:
    def __init__(self, output: Format) -> None:
        self.output = output
        self.progress = Progress(sys.stderr)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        import asyncio
        import logging

        # The libraries log retries and dropped connections, which we handle and report ourselves.
        logging.getLogger().addHandler(logging.NullHandler())
        try:
            return asyncio.run(work)
        finally:
            self.progress.close()

    def result(self, value: T, as_text: Callable[[T], str]) -> None:
        typer.echo(json.dumps(as_json(value), indent=2) if self.output == Format.JSON else printable(as_text(value)))

    def confirmation(self, yes: bool, name: str | None = None) -> Callable[["PlanReport"], Coroutine[Any, Any, bool]]:
        """With a `name`, only that is taken for a yes."""

        async def confirm(plan: "PlanReport") -> bool:
            from keelwright.cli.text import plan_text

            typer.echo(printable(plan_text(plan)), err=True)
            if yes:
                return True
            if not _has_terminal():
                remedy = f"Pass --yes --name {name}." if name else "Pass --yes."
                raise InputError("There is no terminal to ask on, and nothing was changed.", remedy)
            if name:
                typer.echo(f"To go ahead, type the cluster's name, {name}: ", err=True, nl=False)
                return (await _typed_line()).strip() == name
            typer.echo("Go ahead? [y/N] ", err=True, nl=False)
            return (await _typed_line()).strip().lower() in ("y", "yes")

        return confirm

    async def ask_sudo_password(self, user: str, host: str) -> str | None:
        import termios

        if not _has_terminal():
            return None
        self.progress.close()
        before = termios.tcgetattr(sys.stdin)
        unreachable = [*before[:3], before[3] & ~termios.ECHO, *before[4:]]
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, unreachable)
        try:
            typer.echo(f"sudo password of {user} (asked by {host}): ", err=True, nl=False)
            return (await _typed_line()).rstrip("\r\n")
        finally:
            termios.tcsetattr(sys.stdin, termios.TCSADRAIN, before)
            typer.echo(err=True)


def _has_terminal() -> bool:
    """Python has no `sys.stdin` when it was started with that descriptor closed."""
    return sys.stdin is not None and sys.stdin.isatty()


async def _typed_line() -> str:
    """The event loop must go on meanwhile: it keeps the lock alive."""
    import asyncio

    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return sys.stdin.readline()


@contextmanager
def command(output: Format) -> Iterator[Console]:
    """Turns every foreseen error into a message and its exit code."""
    try:
        yield Console(output)
    except KeelwrightError as error:
        _fail(error, output)
    except BrokenPipeError:
        raise
    except OSError as error:
        _fail(KeelwrightError(f"{error.filename or 'This workstation'}: {error.strerror or error}."), output)
    except KeyboardInterrupt:
        typer.echo("Interrupted. Run the same command again to go on.", err=True)
        raise typer.Exit(INTERRUPTED) from None


def _fail(error: KeelwrightError, output: Format) -> None:
    is_listing = isinstance(error, ClusterFileError)
    separator = " " if error.message.endswith(".") and "\n" not in error.message else "\n"
    text = f"{'' if is_listing else 'error: '}{error.message}{separator}{error.remedy}".rstrip()
    typer.echo(printable(text), err=True)
    if output == Format.JSON:
        report: dict[str, object] = {"code": error.code, "message": error.message, "remedy": error.remedy}
        if isinstance(error, ClusterFileError):
            report["problems"] = as_json(error.problems)
        typer.echo(json.dumps({"error": report}, indent=2))
    raise typer.Exit(error.exit_code)
