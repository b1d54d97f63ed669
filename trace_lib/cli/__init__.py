"""The `trace-lib` command. Each subcommand parses, calls one public function, and prints."""

import warnings
from importlib import import_module
from typing import Any

import click

from trace_lib import __version__
from trace_lib.errors import TraceLibError, TraceWarning

# Each is imported only when it is wanted.
_COMMANDS_OF_MODULE = {
    "traces": ("sample", "fetch", "slurm", "ingest", "verify"),
    "table": ("table", "sql"),
    "workbench": ("figures", "sweep", "init"),
    "simulate": ("simulate", "train"),
    "moldable": ("moldable",),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _COMMANDS_OF_MODULE.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        for module, names in _COMMANDS_OF_MODULE.items():
            if cmd_name in names:
                return getattr(import_module(f"{__name__}.{module}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("default", TraceWarning)
            warnings.showwarning = _print_warning
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click ends quietly when the reader, such as `head`, has gone
            except (TraceLibError, OSError) as error:
                raise click.ClickException(str(error)) from error


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="trace-lib")
def main() -> None:
    """Tables, figures and simulations from cluster traces."""
