"""The parts of `./dev`. They use the standard library alone."""
