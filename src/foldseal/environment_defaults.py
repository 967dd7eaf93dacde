"""Environment variables that Foldseal sets for its own process, and not for a user's program."""

import os

_default_names: set[str] = set()


def set_default_variable(name: str, value: str) -> None:
    """Set the variable `name` for this process and its workers, unless the user has set it."""
    if name not in os.environ:
        os.environ[name] = value
        _default_names.add(name)


def get_original_environment() -> dict[str, str]:
    """Return the environment without the variables of `set_default_variable`."""
    return {name: value for name, value in os.environ.items() if name not in _default_names}
