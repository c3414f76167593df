"""Wires that carry frames. Only the standard library is imported until a link is opened."""
