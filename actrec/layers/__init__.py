"""Plain networks, which load without the training stack."""
