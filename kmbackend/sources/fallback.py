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
    arguments. A result that has `notes` must hold the `fallback_notes`. Any other comes with a warning.
    After a ScreenError it is first called again as it was, whatever the device.
    """
    place = list(inspect.signature(job).parameters).index("options")

    @wraps(job)
    def finish(*args: Any, **kwargs: Any) -> T:
        def attempt(options: Options) -> T:
            try:
                if place < len(args):
                    result = job(*args[:place], options, *args[place + 1 :], **kwargs)  # type: ignore[arg-type]
                else:
                    result = job(*args, **kwargs | {"options": options})  # type: ignore[arg-type]
            except (CardError, InputError, KeyboardInterrupt) as error:
                devices.release(error)
                raise
            devices.release(None)
            return result

        options = args[place] if place < len(args) else kwargs["options"]
        if isinstance(options.random_state, np.random.RandomState | np.random.Generator):
            options = replace(options, random_state=options.draw_seed())  # a second draw would be another seed
        try:
            with suppress(ScreenError):
                return attempt(options)
            return attempt(options)
        except CardError as error:
            if options.device != "auto":
                raise
            note = f"{error.cause}, so the job ran on the CPU"
        result = attempt(Fallback(**vars(options) | {"device": "cpu", "note": note}))
        if not hasattr(result, "notes"):
            warnings.warn(note, RuntimeWarning, stacklevel=3)
        return result

    return finish
