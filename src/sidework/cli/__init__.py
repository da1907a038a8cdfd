"""The `sidework` command."""

import importlib
from typing import Any

import click

from sidework.values.errors import SideworkError

# Each command's module is imported only when it is used, so that a worker starts fast and stays small.
_COMMANDS = {"worker": "worker"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _COMMANDS.get(cmd_name)
        return getattr(importlib.import_module(f"sidework.cli.{module}"), cmd_name) if module else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SideworkError as error:
            raise click.ClickException(str(error)) from None


@click.group("sidework", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="sidework")
def main() -> None:
    """Background and scheduled jobs for Python web apps."""
