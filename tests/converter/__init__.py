"""NXP's converter cannot be installed here, so these tests use a stand-in."""
