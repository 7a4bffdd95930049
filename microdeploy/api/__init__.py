"""The Python API, which users import from `microdeploy` itself."""
