"""Sending profiles to a server."""
