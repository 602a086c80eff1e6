"""One reader a layout: what images exist, and their classes."""
