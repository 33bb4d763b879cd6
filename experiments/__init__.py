"""The built-in experiments, as YAML files."""
