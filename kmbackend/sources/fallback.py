"""What a public call does about the card that it ran on: start again on the CPU if it failed, and free its memory."""

import inspect
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from kmbackend.backends import devices
from kmbackend.errors import CardError, InputError, ScreenError
from kmbackend.options import Options

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Fallback(Options):
    """The options of a job's second attempt. Its source carries the note."""

    note: str = ""


def fallback_notes(options: Options) -> tuple[str, ...]:
    return (options.note,) if isinstance(options, Fallback) else ()


def cpu_fallback(job: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function that opens a source with its argument `options`, and is done with it when it returns.

    If a card fails under `device="auto"`, the function is called again for the CPU, so it must use up none of its
    arguments. A result that has `notes`, or a tuple's first item that has, must hold the `fallback_notes`. Any other
    comes with a warning. After a ScreenError it is first called again as it was, whatever the device.
    """
    place = list(inspect.signature(job).parameters).index("options")

    def attempt(options: Options, args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
        if place < len(args):
            args = (*args[:place], options, *args[place + 1 :])
        else:
            kwargs = kwargs | {"options": options}
        try:
            result = job(*args, **kwargs)
        except (CardError, InputError, KeyboardInterrupt) as error:
            devices.release(error)
            raise
        devices.release(None)
        return result

    @wraps(job)
    def finish(*args: Any, **kwargs: Any) -> T:
        options = args[place] if place < len(args) else kwargs["options"]
        state = options.random_state
        if state is not None and isinstance(state, np.random.RandomState | np.random.Generator):
            options = replace(options, random_state=options.draw_seed())  # a second draw would be another seed
        try:
            with suppress(ScreenError):
                return attempt(options, args, kwargs)
            return attempt(options, args, kwargs)
        except CardError as error:
            if options.device != "auto":
                raise
            note = f"{error.cause}, so the job ran on the CPU"
        result = attempt(Fallback(**vars(options) | {"device": "cpu", "note": note}), args, kwargs)
        if not hasattr(result[0] if isinstance(result, tuple) else result, "notes"):
            warnings.warn(note, RuntimeWarning, stacklevel=3)
        return result

    return finish
