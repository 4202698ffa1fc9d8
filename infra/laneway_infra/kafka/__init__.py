"""The broker `kafka`: topics, users and ACLs on an existing cluster."""
