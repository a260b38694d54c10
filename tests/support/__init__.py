"""The helpers and fixtures that test modules share. `tests/conftest.py` offers the fixtures to every test."""
