"""A competitor report from four sellers: read pages, analyse, write, lay out."""
