"""The messages of proto/shoal/v1, generated when the package is built."""
