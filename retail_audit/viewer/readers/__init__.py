"""Each module lays out one kind of run as the content of the page."""
