"""The `istp` command: parse, call the library, print."""
