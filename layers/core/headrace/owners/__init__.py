"""Owners: their keys and settings."""
