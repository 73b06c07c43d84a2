"""Generated cohorts, which show function and never accuracy."""
