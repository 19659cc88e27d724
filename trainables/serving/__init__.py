"""Runs an exported model on raw inputs. Every export carries a copy of ``trainables`` for this."""
