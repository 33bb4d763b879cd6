"""The built-in recipes of `actrec pose`."""
