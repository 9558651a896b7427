"""Packs and runs the kit that checks and times the GPU kernels."""
