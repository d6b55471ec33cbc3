"""ELF files, and the symbols, lines and unwind data in them."""
