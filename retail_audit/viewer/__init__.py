"""The viewer: one offline page on which to browse runs, episode by episode.

A module in `readers` turns one kind of run into the records of `content`, `packing` fits those into the page, and the
scripts in `static` draw them without knowing the kind. To show a new kind, add a reader, and its line in `view`.
"""
