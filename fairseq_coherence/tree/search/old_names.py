"""Keep the earlier names of a record's fields working."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

Record = TypeVar("Record", bound=type)


def renamed_fields(**new_name_of: str) -> Callable[[Record], Record]:
    """Let a dataclass or named tuple take each old name as a keyword, and as an attribute."""

    def decorate(record: Record) -> Record:
        constructor = "__new__" if issubclass(record, tuple) else "__init__"
        construct = getattr(record, constructor)

        @functools.wraps(construct)
        def with_old_names(*args: Any, **kwargs: Any) -> Any:
            if not kwargs:
                return construct(*args)
            return construct(*args, **{new_name_of.get(name, name): value for name, value in kwargs.items()})

        setattr(record, constructor, with_old_names)
        for old, new in new_name_of.items():
            setattr(record, old, _alias(new))
        return record

    return decorate


def _alias(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))
