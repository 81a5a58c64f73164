"""A fit as plain data, with its summaries, labels, saving and export."""
