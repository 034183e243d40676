"""The one error type for anything that the user can put right."""


class InputError(ValueError):
    """Bad data, settings or files. The message is one line that names the cause and, where there is one, the remedy."""
