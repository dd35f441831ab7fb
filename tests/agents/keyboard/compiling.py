"""The keyboard's tests compile for far longer than they compute, most of it in LLVM's optimiser."""

import contextlib

import jax
import pytest


@contextlib.contextmanager
def unoptimised():
    """Rounding may differ, so a run that is compared exactly must begin and resume alike."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(autouse=True)
def compile_quickly():
    """For each test of a module that imports it. Runs that other modules share stay optimised."""
    with unoptimised():
        yield
