"""One module per command. Each calls the Python API and prints."""
