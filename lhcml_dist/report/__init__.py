"""One self-contained HTML page from tables and figures."""
