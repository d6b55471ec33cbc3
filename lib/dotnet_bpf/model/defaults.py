"""Defaults that the parsers show, apart from the code that is slow to import."""

DEFAULT_FREQUENCY = 99  # not 100, which would beat in step with timers
DEFAULT_STORAGE_SIZE = 131072
DEFAULT_MAX_RATE = 20_000
