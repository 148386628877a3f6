"""From any `X` to `Rows`."""
