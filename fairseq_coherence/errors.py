"""The one exception that stands for a user's mistake."""

EXIT_CODE = 2


class UserError(ValueError):
    """Bad input. The message names the file, line or flag; commands print it without a traceback."""
