"""The tables of a report as plain text and numbers, which each format then escapes."""
