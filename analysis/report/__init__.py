"""The HTML report: its sections, and the one page that holds them."""
