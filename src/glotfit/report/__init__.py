"""Presentation. These modules only consume events and results."""
