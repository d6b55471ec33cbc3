"""Assemblies, their precompiled code and their source lines."""
