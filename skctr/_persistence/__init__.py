"""Model files. docs/format.md specifies them."""
