class UserError(Exception):
    """A mistake in a command, a config or a data set. The message says what to change."""
