"""The evidence that every call of a method enters a body that the probe knows."""
