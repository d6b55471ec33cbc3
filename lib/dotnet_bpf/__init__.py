"""Profile and probe a running .NET process by method name."""
