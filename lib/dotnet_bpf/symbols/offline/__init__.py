"""Symbolizing a recording, after its process is gone."""
