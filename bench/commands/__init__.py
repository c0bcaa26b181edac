"""One module for each command that `bench.__main__` lists."""
