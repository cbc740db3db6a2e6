"""Compiles the loop for the CPU with Numba. Start at `compiler.compile_loop`, its interface."""
