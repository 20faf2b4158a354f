"""The `nbperc` command line. Each module of this package exports its subcommands in a `COMMANDS` dictionary.

Those modules import NumPy, Numba and Rich only through `lazy` imports, so that `nbperc --help` starts quickly.
"""

import atexit
import gc
import importlib
import pkgutil
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

import nbperc
from nbperc.cli.standard_output import check_standard_output

_GC_ALLOCATION_THRESHOLD = 50_000


class _Command(TyperCommand):
    """The argument checks and the help format of every command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Reject a repeated flag that takes one value, because the parser would keep only the last value."""
        occurrences = self.make_parser(ctx).parse_args(list(args))[2]
        for parameter, count in Counter[Any](occurrences).items():
            if count > 1 and not (parameter.multiple or parameter.is_flag or parameter.count):
                raise ValueError(f"{' / '.join(parameter.opts)} takes one value, but was given {count} times.")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write plain text, grouped by `rich_help_panel`. Rich's panels truncate long flags at 80 columns."""
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usage, help_text = record
                usage = usage.partition(" <")[0]  # Drop a Python type such as <list[str]>.
                heading = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
                sections.setdefault(heading, []).append((usage, help_text))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def _register_commands(app: typer.Typer) -> None:
    for module_info in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{module_info.name}")
        for name, function in getattr(module, "COMMANDS", {}).items():
            first_sentence = function.__doc__.partition(".")[0] + "."
            app.command(name, cls=_Command, short_help=first_sentence)(function)


app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
_register_commands(app)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Train and compare perceptrons and small neural networks."""
    if version:
        print(f"nbperc {nbperc.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command line and exit. A usage, input or I/O error prints one line to stderr and exits with status 2.

    Parameters
    ----------
    arguments : sequence of str, optional
        The arguments after the program name. The default is `sys.argv[1:]`.
    """
    if arguments is None:
        # As the process's entry point, reduce garbage collection: scanning the libraries' objects takes about 1 s.
        gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
        atexit.register(gc.freeze)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"nbperc: {message}", file=sys.stderr)
        try:
            with check_standard_output():
                status = app(arguments, prog_name="nbperc", standalone_mode=False)
        except BrokenPipeError:
            status = 1
        except (typer.TyperException, ValueError, OSError, MemoryError) as error:
            message = error.format_message() if isinstance(error, typer.TyperException) else str(error)
            print("nbperc:", *message.split(), file=sys.stderr)
            status = 2
    sys.exit(status or 0)
