"""Runs a detector inside a server."""
