"""Compare finished runs: statistics, pages, curves and dashboards."""
