"""Prunes, compiles and runs a real model."""
