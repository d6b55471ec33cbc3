"""Precompiled ReadyToRun code, and crossgen's maps of it."""
