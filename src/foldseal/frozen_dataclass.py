"""Frozen dataclasses with a low class creation cost.

`dataclass(frozen=True)` compiles six methods per class, which would take a tenth of a short run.
These decorators compile none.
"""

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen_dataclass[Value](cls: type[Value]) -> type[Value]:
    """Make `cls` an immutable dataclass with value equality, like `dataclass(frozen=True)`."""
    decorated: Any = identity_dataclass(cls)
    get_values = attrgetter("__class__", *(class_field.name for class_field in fields(decorated)))
    decorated.__eq__ = lambda self, other: (
        type(self) is type(other) and get_values(self) == get_values(other)
    )
    decorated.__hash__ = lambda self: hash(get_values(self))
    return cls


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def identity_dataclass[Value](cls: type[Value]) -> type[Value]:
    """Make `cls` an immutable dataclass with identity equality, for classes that contain arrays.

    This is equivalent to `dataclass(frozen=True, eq=False)`.
    """
    # Otherwise `dataclass` would inspect the class to write a docstring.
    cls.__doc__ = cls.__doc__ or cls.__name__
    decorated: Any = dataclass(init=False, eq=False, repr=False)(cls)
    decorated.__init__ = _build_initializer(decorated)
    decorated.__setattr__, decorated.__repr__ = _set_attribute_once, _format_repr
    return cls


def _build_initializer(cls: Any) -> Callable[..., None]:
    """Return the standard dataclass `__init__` of `cls`, as a closure instead of compiled code."""
    class_fields = {class_field.name: class_field for class_field in fields(cls)}
    if not all(each.init and not each.kw_only for each in class_fields.values()):
        raise TypeError(f"{cls.__name__} has a field with init=False or kw_only=True.")
    has_post_init = hasattr(cls, "__post_init__")

    def initialize(instance: Any, /, *arguments: object, **keywords: object) -> None:
        attributes = instance.__dict__
        attributes.update(zip(class_fields, arguments, strict=False))
        for name, class_field in class_fields.items():
            if name in attributes:
                continue
            if name in keywords:
                attributes[name] = keywords.pop(name)
            elif class_field.default is not MISSING:
                attributes[name] = class_field.default
            elif class_field.default_factory is not MISSING:
                attributes[name] = class_field.default_factory()
            else:
                raise TypeError(f"{cls.__name__}() is missing the argument {name!r}.")
        if keywords:
            raise TypeError(f"{cls.__name__}() got an unknown or repeated {min(keywords)!r}.")
        if len(arguments) > len(class_fields):
            raise TypeError(f"{cls.__name__}() takes at most {len(class_fields)} arguments.")
        if has_post_init:
            instance.__post_init__()

    return initialize


def _set_attribute_once(instance: object, name: str, value: object) -> None:
    """Set the attribute `name`, or raise `FrozenInstanceError` if it is already set."""
    if name in (attributes := instance.__dict__):
        raise FrozenInstanceError(f"cannot assign to field {name!r}")
    attributes[name] = value


def _format_repr(instance: Any) -> str:
    """Return the standard dataclass `repr` of `instance`."""
    arguments = (
        f"{class_field.name}={getattr(instance, class_field.name)!r}"
        for class_field in fields(instance)
        if class_field.repr
    )
    return f"{type(instance).__qualname__}({', '.join(arguments)})"
