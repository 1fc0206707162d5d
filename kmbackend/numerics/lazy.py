"""An attribute that is worked out on first use."""

import functools
from typing import Any, TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    """Python 3.11's holds one lock for all instances, which makes fits take turns and can hang a forked child."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))
