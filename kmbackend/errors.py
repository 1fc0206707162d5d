"""The errors that users can mend. The command line prints their message and exits with status 2."""


class InputError(ValueError):
    """Data, a file or an option is unusable; the message names the place and the cause."""


class DeviceError(RuntimeError):
    """The device or cluster that was asked for cannot do the work; the message says what is missing."""
