"""Decoding, the packed store, and batches of augmented images."""
