"""The options, and the files that hold them: `microdeploy.toml` and tuning logs."""
