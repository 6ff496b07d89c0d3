"""The neutron_forge package."""
