"""Compiles a kernel for this machine's processor. Start at `compiler`."""
