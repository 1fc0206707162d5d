"""The command that runs the contract tests on one device."""

import argparse
import os
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser("python -m kmbackend.contract", description="Test a back end.")
    parser.add_argument("device", help="a plug-in's name, cpu, cuda or reference")
    parser.add_argument("pytest_arguments", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    try:
        import pytest
    except ModuleNotFoundError:
        parser.error("the contract tests need pytest: pip install pytest")
    from kmbackend.contract.opening import open_backend
    from kmbackend.errors import DeviceError, InputError

    try:
        open_backend(arguments.device).close()
    except (DeviceError, InputError) as error:
        parser.error(str(error))
    os.environ["KMB_TEST_BACKENDS"] = arguments.device
    folder = str(Path(__file__).parent)
    # The settings of a project around the installed package must not apply, and its folder may be read-only.
    isolated = ["-c", os.devnull, "--rootdir", folder, "--confcutdir", folder, "-p", "no:cacheprovider"]
    return pytest.main([folder, "-q", *isolated, *arguments.pytest_arguments])


if __name__ == "__main__":
    raise SystemExit(main())
