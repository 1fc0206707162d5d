"""What every command shares: options that come in groups, and errors as messages."""

import inspect
import re
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import wraps
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand

from kmbackend.errors import DeviceError, InputError
from kmbackend.pipeline.flags import Flag


class SectionedCommand(TyperCommand):
    """Plain help with a section for each `rich_help_panel`. Typer's rich help takes twice as long to appear."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                name = record[0]
                text = re.sub(r"; x>=\d| +\[x>=\d\]", "", record[1])
                title = getattr(parameter, "rich_help_panel", None) or "Options"
                if parameter.param_type_name == "argument":
                    title = "Arguments"
                    name = str(parameter.metavar)
                sections.setdefault(title, []).append((name, text))
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=22)


def command(app: typer.Typer) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add a function to `app`. A parameter that is a dataclass stands for an option for each of its fields."""

    def register(function: Callable[..., None]) -> Callable[..., None]:
        parameters = inspect.signature(function).parameters
        groups: dict[str, Any] = {name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)}
        members = {name: inspect.signature(group).parameters for name, group in groups.items()}
        flat = [
            member.replace(kind=member.KEYWORD_ONLY, annotation=_for_typer(member.annotation))
            for name, parameter in parameters.items()
            for member in members.get(name, {name: parameter}).values()
        ]

        @wraps(function)
        def run(**given: Any) -> None:
            grouped = {name: group(**{key: given.pop(key) for key in members[name]}) for name, group in groups.items()}
            try:
                function(**given, **grouped)
            except (InputError, DeviceError) as error:
                _fail(str(error))
            except MemoryError as error:
                traceback.clear_frames(error.__traceback__)  # they hold what filled the memory
                cause = f" ({error})" if str(error) else ""
                _fail(f"there is not enough memory{cause}; try --memory, --sample or a lower k")

        run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
        return app.command(cls=SectionedCommand)(run)

    return register


def _for_typer(annotation: Any) -> Any:
    kind, flag = get_args(annotation)
    if not isinstance(flag, Flag):
        return annotation

    def choose(value: str) -> str:
        if value.lower() not in flag.choices:
            raise typer.BadParameter(f"{value!r} is not one of {', '.join(flag.choices)}")
        return value.lower()

    def number(value: str) -> Any:
        if value.lower() == "auto":
            return None
        whole = int in get_args(kind)
        with suppress(ValueError):
            found = int(value) if whole else float(value)
            if flag.min is None or found >= flag.min:
                return found
        wanted = f"a whole number of {flag.min} or more" if whole else "a number"
        raise typer.BadParameter(f"{value!r} is neither auto nor {wanted}")

    option = typer.Option(
        *flag.names,
        metavar=flag.metavar,
        help=flag.help,
        rich_help_panel=flag.section,
        parser=choose if flag.choices else number if flag.auto else None,
        min=flag.min,
    )
    return Annotated[kind, option]


def _fail(message: str) -> None:
    from kmbackend.cli.terminal import note

    note(f"Error: {message}", fg="red")
    raise typer.Exit(2)
