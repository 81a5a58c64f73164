"""Tests marked `long` run only with DSL_LONG_TESTS=1."""

import os

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "long: runs only with DSL_LONG_TESTS=1")


def pytest_runtest_setup(item):
    if item.get_closest_marker("long") and os.environ.get("DSL_LONG_TESTS") != "1":
        pytest.skip("set DSL_LONG_TESTS=1")
