"""The HTML report. Only `klab report` imports this package, since matplotlib and Jinja2 are slow to load."""
