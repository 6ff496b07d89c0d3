"""The messages of neutron.v1, generated when the package is built."""
