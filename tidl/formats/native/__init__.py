"""The .tidl file. docs/file-format.md describes it."""
