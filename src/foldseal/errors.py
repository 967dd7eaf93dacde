"""The exception for invalid arguments."""


class UsageError(ValueError):
    """An invalid argument or combination of arguments. The CLI exits with code 2."""
