"""TI's network and parameter files. docs/ti-files.md describes them and their arithmetic."""
