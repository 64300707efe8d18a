"""File formats, each read into a `Table`. `panels.reading` is the way in."""
