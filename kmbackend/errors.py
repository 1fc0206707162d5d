"""The errors that users can mend, and how they quote input. The command line prints them and exits with status 2."""


class InputError(ValueError):
    """Data, a file or an option is unusable; the message names the place and the cause."""


class DeviceError(RuntimeError):
    """The device or cluster that was asked for cannot do the work; the message says what is missing."""


class CardError(DeviceError):
    """A card that is there failed at its work, or ran out of memory. Under `device="auto"`, the CPU takes over."""

    def __init__(self, cause: str, advice: str = ""):
        super().__init__(cause, advice)
        self.cause = cause
        self.advice = advice

    @classmethod
    def out_of_memory(cls, card: str, detail: str) -> "CardError":
        advice = "Free some, lower k, pass X from the host so that it can be streamed, or use device='cpu'"
        return cls(f"{card} ran out of memory ({detail})", advice)

    def __str__(self) -> str:
        return f"{self.cause}. {self.advice}" if self.advice else self.cause


class ScreenError(CardError):
    """A card's tensor cores were caught in a wrong answer. The job starts again without them."""


def quoted(text: str) -> str:
    """A short, printable form of a value from a file, for messages."""
    return repr(text if len(text) <= 40 else text[:37] + "...")


def listed(names: list[str] | tuple[str, ...]) -> str:
    """A few names in full, or the first three and the last."""
    shown = [quoted(name) for name in names]
    return ", ".join(shown if len(shown) <= 8 else [*shown[:3], "...", shown[-1]])
