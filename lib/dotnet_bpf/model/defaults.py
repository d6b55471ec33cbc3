"""Defaults that the parsers show, apart from the code that is slow to import."""

DEFAULT_FREQUENCY = 99  # not 100, which would beat in step with timers
DEFAULT_STORAGE_SIZE = 131072
DEFAULT_MAX_RATE = 20_000


# A cause comes before what it brings about.
FINDING_KINDS = (
    *("died", "deadlock", "finalizer", "memory", "starvation", "pool", "slow-call", "n-plus-one", "stuck", "errors"),
    *("throttled", "growth", "gc", "exceptions", "contention", "cpu", "jit", "slow-route"),
)
