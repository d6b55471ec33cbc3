"""The C programs, shipped as package data."""
