"""Expected failures. They are raised anywhere, and the commands print them in one place."""


class Error(Exception):
    """A failure whose message names the cause and the fix."""


class UsageError(Error):
    """Options that make no sense together. Commands exit with status 2."""


class FormatError(Error):
    """Bytes that are not what their format demands."""
