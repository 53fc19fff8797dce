"""The `shedder` command. A subcommand's module is imported only when it is run."""

import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

# Each is the function or Typer app of that name in console/commands/NAME.py.
COMMANDS = {
    "demo": "Watch three sites ride out a spike, with and without Shedder.",
    "init": "Write a site.yaml for a broker's queues, in observe mode.",
    "check": "Validate a settings file and its rules, offline.",
    "doctor": "Check the live set-up, and print the cure for each finding.",
    "run": "Run this site's agent in the foreground.",
    "status": "Show the fleet: sites, services and what needs attention.",
    "alerts": "List the rules that are firing.",
    "why": "Say why a service's work is moving, or is not.",
    "report": "Judge the history: breaches, warnings, and what acting would save.",
    "nearest": "Rank the sites that a producer could send to.",
    "drain": "Send this site's work elsewhere, now or later.",
    "parked": "List parked and dead-lettered requests.",
    "replay": "Give parked or dead-lettered requests another chance.",
    "pause": "Stop all movement.",
    "resume": "Let movement go on.",
    "reload": "Read the settings and the rules again.",
    "event": "Push a value for the rules to use.",
    "changes": "List what operators changed, when and why.",
    "ledger": "Show, export or reconcile what moved between sites.",
    "token": "Print the API token.",
    "rules": "Check, list and test rules.",
    "simulate": "Try a scenario, or the recorded history, in virtual time.",
}
PLAIN: dict[str, Any] = {
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,  # those print local variables, which may be secrets
    "context_settings": {"help_option_names": ["-h", "--help"], "max_content_width": 100},
}


class LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            from config import did_you_mean

            ctx.fail(f"there is no command '{cmd_name}'{did_you_mean(cmd_name, COMMANDS)}")
        found = getattr(import_module(f"console.commands.{cmd_name}"), cmd_name)
        holder = typer.Typer(**PLAIN)
        if isinstance(found, typer.Typer):
            holder.add_typer(found, name=cmd_name)
        else:
            holder.command(cmd_name)(found)
        return typer.main.get_group(holder).commands[cmd_name]


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"shedder {version('global-shedder')}")
        raise typer.Exit


app = typer.Typer(cls=LazyGroup, no_args_is_help=True, **PLAIN)


@app.callback()
def shedder(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Keeps queued requests inside their SLA across data centres."""


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a name's letters
    try:
        app(arguments, prog_name="shedder")
    except Exception as error:
        from config import ConfigError
        from console.output import Failure, complain

        if not isinstance(error, ConfigError | Failure):
            raise
        complain(str(error))
        sys.exit(2 if isinstance(error, ConfigError) else 1)
