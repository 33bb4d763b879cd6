"""Results, tables and dashboards."""
