"""`Publisher`: attention maps that the user already has."""
