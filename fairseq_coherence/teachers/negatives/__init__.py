"""Every way of spoiling a text, for training and for the audit."""
