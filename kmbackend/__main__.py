"""`python -m kmbackend` is `kmb`."""

from kmbackend.cli import main

if __name__ == "__main__":
    main()
