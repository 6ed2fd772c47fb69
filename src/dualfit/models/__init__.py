"""Fitted records: all that a model file holds. Each checks itself when it is made."""
