"""The command group, and the one place where errors become messages and exit statuses."""

import signal
import sys
import warnings
from collections import Counter
from contextlib import suppress
from typing import Any

import click

from plmrf import __version__
from plmrf.cli import classify, convert, denoise, evaluate, fit, sample
from plmrf.core.dispatch import NUMBA_IMPORT_SECONDS, min_kernel_saving_seconds
from plmrf.core.errors import Notice, PlmrfError
from plmrf.core.progress import progress_style

COMMANDS = frozendict(
    {str(module.command.name): module.command for module in (fit, evaluate, sample, classify, denoise, convert)}
)
_INTERRUPTED_STATUS = 130


class _CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _check_repeated_options(click.Context(command, ctx, name), arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        printed_notes: set[str] = set()

        def print_note(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
            if str(message) not in printed_notes and not ctx.meta.get("quiet"):
                printed_notes.add(str(message))
                click.echo(f"note: {message}", err=True)

        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        try:
            with (
                progress_style.set("bar" if is_terminal else "log"),
                min_kernel_saving_seconds.set(NUMBA_IMPORT_SECONDS),
                warnings.catch_warnings(action="ignore"),
            ):
                warnings.simplefilter("always", Notice)
                warnings.showwarning = print_note
                return super().invoke(ctx)
        except PlmrfError as error:
            message, status = str(error), error.exit_status
        except MemoryError:
            message, status = "Out of memory. Select part of the data with --select or --tile, or specify --jobs 1.", 1
        except KeyboardInterrupt as interrupt:
            message, status = str(interrupt) or "Interrupted. Existing outputs are unchanged.", _INTERRUPTED_STATUS
        except BrokenPipeError:
            raise
        except OSError as error:
            message, status = f"{error.filename or 'The output'}: {error.strerror}. Check it, and the free space.", 1
        # After SIGHUP the terminal no longer exists.
        with suppress(OSError):
            click.echo(f"error: {message}", err=True)
        raise click.exceptions.Exit(status)


def _check_repeated_options(context: click.Context, arguments: list[str]) -> None:
    """Refuse a repeated single-valued option, of which click would silently keep the last value."""
    _, _, parameters = context.command.make_parser(context).parse_args(list(arguments))
    for option, count in Counter(parameters).items():
        if count == 1 or not isinstance(option, click.Option) or option.multiple:
            continue
        if option.secondary_opts or not option.is_flag:
            name = "/".join(option.opts + option.secondary_opts)
            raise click.UsageError(f"{name} takes one value, but is specified {count} times.", context)


@click.group(
    "plmrf",
    cls=_CommandGroup,
    commands=dict(COMMANDS),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="plmrf %(version)s")
def group() -> None:
    """Learn grid Markov random fields from binary images.

    \b
    Examples:
      plmrf fit train/ -o model.json
      plmrf evaluate model.json test/
      plmrf sample model.json -o samples.png

    \b
    Exit status: 0 done; 1 bad input; 2 bad usage; 3 not converged or not at
    equilibrium; 4 a --require failed.
    """


def run_command_line() -> None:
    # A cancelled job or a closed terminal then cleans up as Ctrl-C does. nohup's ignored SIGHUP stays ignored.
    for name in ("SIGTERM", "SIGHUP"):
        if (signal_number := getattr(signal, name, None)) and signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        # A stream is None if its descriptor was closed.
        if stream is not None:
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # On Windows click would expand patterns itself, even in the value of --mask.
    group(prog_name="plmrf", windows_expand_args=False)
