"""Tables of labels that lie beside image files."""
