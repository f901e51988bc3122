"""One reader for each format: `read(pieces, reading)` turns a file's text into recipes."""
