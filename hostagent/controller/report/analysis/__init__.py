"""History, outliers, regressions and their causes."""
