"""The HDF5 formats of real and generated features, and other tools' features."""
