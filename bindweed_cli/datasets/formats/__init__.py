"""The formats of labels, a file each. `table.py` lists them."""
