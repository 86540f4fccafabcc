from tests.managed.conftest import site

__all__ = ["site"]
