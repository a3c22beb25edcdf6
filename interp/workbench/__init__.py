"""What spans instruments: opening runs, recipes and reports."""
