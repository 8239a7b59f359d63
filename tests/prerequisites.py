"""What some tests need from outside the project."""

import os

import pytest


def require(found, reason):
    """Skip a test that lacks something. Under CI it fails, so that no check is lost in silence."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
