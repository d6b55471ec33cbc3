"""The requests that a service answers, the calls that it makes, and its pools of connections."""
